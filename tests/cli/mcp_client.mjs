// Drives an MCP server with one of npm's clients: node mcp_client.mjs RELEASE SERVER_AS_JSON
// It prints the tools, and then a line for each call that it reads: {name, arguments, timeout}.
import { createInterface } from "node:readline";
import { Client as Client2 } from "@modelcontextprotocol/client";
import { StdioClientTransport as Transport2 } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Transport1 } from "@modelcontextprotocol/sdk/client/stdio.js";

const isOld = process.argv[2] === "1";
const client = new (isOld ? Client1 : Client2)({ name: "test", version: "1" });
const complaints = [];
client.onerror = console.warn = (complaint) => complaints.push(String(complaint));
const say = (fields) => console.log(JSON.stringify({ ...fields, complaints }));

await client.connect(new (isOld ? Transport1 : Transport2)(JSON.parse(process.argv[3])));
say(await client.listTools()); // from now on, each result is checked against its tool's schema
for await (const line of createInterface({ input: process.stdin })) {
  const { timeout, ...call } = JSON.parse(line);
  const options = timeout ? { timeout } : {};
  try {
    say(await (isOld ? client.callTool(call, undefined, options) : client.callTool(call, options)));
  } catch (error) {
    say({ thrown: String(error) });
  }
}
await client.close();
