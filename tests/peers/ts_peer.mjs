// ts-algochat, unmodified, behind a pipe: each line in is [name, ...arguments], each line out JSON.
import { createInterface } from "node:readline";
import * as chat from "@corvidlabs/ts-algochat";
import algosdk from "algosdk";

const [algodUrl, indexerUrl, token] = process.argv.slice(2);
const [algodPort, indexerPort] = [algodUrl, indexerUrl].map((url) => new URL(url).port);
const service = new chat.AlgorandService({
  algodToken: token, algodServer: algodUrl, algodPort,
  indexerToken: token, indexerServer: indexerUrl, indexerPort,
});
const algod = new algosdk.Algodv2(token, algodUrl, algodPort);
const indexer = new algosdk.Indexer(token, indexerUrl, indexerPort);
const { account: me } = chat.createRandomChatAccount();
const { publicKey, privateKey } = me.encryptionKeys;
const confirmed = { waitForConfirmation: true };
let psk, counters;

async function payments(address, limit) {
  const { transactions } = await indexer.searchForTransactions().address(address).limit(limit).do();
  return transactions.map((t) => ({ ...t, receiver: t.paymentTransaction.receiver }));
}

const calls = {
  me: () => ({ address: me.address, fingerprint: chat.fingerprint(publicKey) }),
  publish: () => service.publishKey(me),
  // Both of the package's rules, in the shortest window that any peer has.
  async find(address) {
    const source = { searchTransactions: (address, _, limit) => payments(address, limit) };
    const raw = await chat.discoverEncryptionKey(source, address, 100);
    const header = await service.discoverPublicKey(address, 100).catch(() => null);
    return [header, raw?.publicKey].map((key) => (key ? chat.fingerprint(key) : null));
  },
  async send(to, text) {
    const key = await service.discoverPublicKey(to);
    return (await service.sendMessage(me, to, key, text, confirmed)).txid;
  },
  async reply(to, text, txid, preview) {
    const key = await service.discoverPublicKey(to);
    return (await service.sendReply(me, to, key, text, txid, preview, confirmed)).txid;
  },
  async read(from) {
    const messages = await service.fetchMessages(me, from);
    return messages
      .filter((message) => message.direction === "received")
      .sort((a, b) => a.confirmedRound - b.confirmedRound)
      .map(({ id, content, replyContext }) => [id, content, replyContext?.messageId ?? null]);
  },
  createLink(label) {
    [psk, counters] = [crypto.getRandomValues(new Uint8Array(32)), chat.createPSKState()];
    return chat.createPSKExchangeURI(me.address, psk, label);
  },
  addLink(uri) {
    const link = chat.parsePSKExchangeURI(uri);
    [psk, counters] = [link.psk, chat.createPSKState()];
    return [link.address, link.label];
  },
  // The package has the parts of PSK mode, and leaves the transactions to its caller.
  async sendPsk(to, text) {
    const { counter, state } = chat.advanceSendCounter(counters);
    counters = state;
    const [key, position] = [await service.discoverPublicKey(to), chat.derivePSKAtCounter(psk, counter)];
    const note = chat.encodePSKEnvelope(chat.encryptPSKMessage(text, publicKey, key, position, counter));
    const suggestedParams = await algod.getTransactionParams().do();
    const payment = algosdk.makePaymentTxnWithSuggestedParamsFromObject({
      sender: me.address, receiver: to, amount: 0, note, suggestedParams,
    });
    return (await algod.sendRawTransaction(payment.signTxn(me.account.sk)).do()).txid;
  },
  async readPsk(from) {
    const read = [];
    let state = chat.createPSKState();
    for (const { sender, note } of (await payments(me.address, 100)).reverse()) {
      if (sender !== from || !note || !chat.isPSKMessage(note)) continue;
      const envelope = chat.decodePSKEnvelope(note);
      const counter = envelope.ratchetCounter;
      if (!chat.validateCounter(state, counter)) throw new Error(`counter ${counter} refused`);
      const position = chat.derivePSKAtCounter(psk, counter);
      const { text, replyToId } = chat.decryptPSKMessage(envelope, privateKey, publicKey, position);
      state = chat.recordReceive(state, counter);
      read.push([counter, text, replyToId ?? null]);
    }
    return read;
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...values] = JSON.parse(line);
  console.log(JSON.stringify(await calls[name](...values)));
}
