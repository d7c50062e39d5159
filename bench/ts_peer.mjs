// Times ts-algochat, unmodified. It reads a job as JSON on standard input, and prints the seconds.
import { text } from "node:stream/consumers";
import { AlgorandService, createChatAccountFromMnemonic } from "@corvidlabs/ts-algochat";

const job = JSON.parse(await text(process.stdin));
const [algod, indexer] = [new URL(job.algod), new URL(job.indexer)];
const service = new AlgorandService({
  algodToken: job.token,
  algodServer: `http://${algod.hostname}`,
  algodPort: algod.port,
  indexerToken: job.token,
  indexerServer: `http://${indexer.hostname}`,
  indexerPort: indexer.port,
});
const account = createChatAccountFromMnemonic(job.phrase);
const start = performance.now();
if (job.texts) {
  // Ten at a time, which is its best, and as many as a public node allows.
  const key = Buffer.from(job.key, "hex");
  const queue = job.texts.values();
  const options = { waitForConfirmation: true, amount: 0 };
  const sender = async () => {
    for (const next of queue) await service.sendMessage(account, job.peer, key, next, options);
  };
  await Promise.all(Array.from({ length: 10 }, sender));
} else {
  const messages = await service.fetchMessages(account, job.peer, undefined, 10000);
  if (messages.length < job.count) throw new Error(`It read only ${messages.length}`);
}
console.log((performance.now() - start) / 1000);
