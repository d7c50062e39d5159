// Funds an account through kmd, pays, makes an asset and reads it all back, with npm's algosdk.
import algosdk from "algosdk";

const [token, ...urls] = process.argv.slice(2);
const [algod, indexer, kmd] = [algosdk.Algodv2, algosdk.Indexer, algosdk.Kmd].map((Client, i) => {
  const url = new URL(urls[i]);
  return new Client(token, `${url.protocol}//${url.hostname}`, url.port);
});

const { wallets } = await kmd.listWallets();
const wallet = wallets.find(({ name }) => name === "unencrypted-default-wallet");
const handle = (await kmd.initWalletHandle(wallet.id, "")).wallet_handle_token;
const { alloc } = JSON.parse(await algod.genesis().do());
const { addresses } = await kmd.listKeys(handle);
const { addr } = alloc.find(({ addr }) => addresses.includes(addr));
const rich = { addr, sk: (await kmd.exportKey(handle, "", addr)).private_key };

async function send(from, make, fields) {
  const suggestedParams = await algod.getTransactionParams().do();
  const txn = make({ sender: from.addr, suggestedParams, ...fields });
  await algod.sendRawTransaction(txn.signTxn(from.sk)).do();
  return { id: txn.txID(), ...(await algosdk.waitForConfirmation(algod, txn.txID(), 100)) };
}

const me = algosdk.generateAccount();
const pay = algosdk.makePaymentTxnWithSuggestedParamsFromObject;
const note = new TextEncoder().encode("hello");
const paid = await send(rich, pay, { receiver: me.addr, amount: 1_000_000, note });
const made = await send(me, algosdk.makeAssetCreateTxnWithSuggestedParamsFromObject, {
  total: 2n ** 64n - 1n, decimals: 2, defaultFrozen: false, assetName: "Gold", manager: me.addr,
});
const refusal = await send(me, pay, { receiver: rich.addr, amount: 5_000_000 }).catch((e) => e);

while ((await indexer.makeHealthCheck().do()).round < made.confirmedRound);
const account = await algod.accountInformation(me.addr).do();
const { block } = await algod.block(made.confirmedRound).do();
const { transactions } = await indexer.searchForTransactions().address(me.addr).do();
const { assets } = await indexer.searchForAssets().creator(me.addr.toString()).do();
const round = made.confirmedRound;
const { blockhash } = await algod.getBlockHash(paid.confirmedRound).do();
const next = await indexer.lookupBlock(paid.confirmedRound + 1n).do();
const first = await indexer.searchForBlockHeaders().minRound(round - 1n).limit(1).do();
const second = await indexer.searchForBlockHeaders().nextToken(first.nextToken).limit(1).do();
const supply = await algod.supply().do();
const pools = [algod.pendingTransactionsInformation(), algod.pendingTransactionByAddress(me.addr)];
console.log(JSON.stringify({
  balance: [account.amount, account.minBalance].map(Number),
  total: String((await algod.getAssetByID(made.assetIndex).do()).params.total),
  inBlock: block.payset.at(-1).signedTxn.applyData.configAsset === made.assetIndex,
  newestFirst: transactions.map(({ id }) => id).join() === [made.id, paid.id].join(),
  note: new TextDecoder().decode(transactions[1].note),
  assets: assets.map(({ params }) => params.name),
  indexed: Number((await indexer.lookupAccountByID(me.addr).do()).account.amount),
  linked: algosdk.encodeAddress(next.previousBlockHash).startsWith(blockhash.slice(0, 51)),
  indexedBlock: (await indexer.lookupBlock(round).do()).transactions.at(-1).id === made.id,
  headers: [...first.blocks, ...second.blocks].map((header) => Number(header.round - round)),
  supply: supply.currentRound >= round && supply.totalMoney > supply.onlineMoney,
  pools: await Promise.all(pools.map(async (pool) => (await pool.do()).topTransactions.length)),
  refusal: [refusal.status, refusal.message.includes("overspend")],
}));
