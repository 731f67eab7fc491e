// Uses the example through the npm package cnpjaberto, until it is refused.
//
//   node sdk.js PORT API_KEY
import console from "node:console";
import process from "node:process";
import { Client, RateLimitError } from "cnpjaberto";

const [port, apiKey] = process.argv.slice(2);
if (!port || !/^\d+$/.test(port) || !apiKey) {
  console.error("usage: node sdk.js PORT API_KEY");
  process.exit(2);
}
// Without baseUrl, the package calls the real service.
const client = new Client({ baseUrl: `http://localhost:${port}`, apiKey });

let answers = 0;
try {
  console.log("search:", JSON.stringify(await client.search("padaria exemplo")));
  for (answers = 1; answers < 50; answers++) {
    await client.lookup("99.000.001/0000-00");
  }
  console.log("not refused in", answers, "requests");
} catch (error) {
  if (!(error instanceof RateLimitError)) throw error;
  console.log(error.name, "after", answers, "requests:", JSON.stringify(error.payload));
}
