// Lists the pool, whole and for one address, with npm's algosdk.
import algosdk from "algosdk";

const [token, url, address] = process.argv.slice(2);
const algod = new algosdk.Algodv2(token, url, new URL(url).port);
const pools = [
  await algod.pendingTransactionsInformation().do(),
  await algod.pendingTransactionByAddress(address).do(),
];
console.log(JSON.stringify(pools.map((pool) => ({
  ids: pool.topTransactions.map(({ txn }) => txn.txID()),
  total: pool.totalTransactions,
}))));
