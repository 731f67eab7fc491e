// Asks the server at the given URL for a completion through the real OpenAI SDK, and prints how that ended.
import { argv, stdout } from "node:process";

import OpenAI from "openai";

const [baseURL, apiKey] = argv.slice(2);
const client = new OpenAI({ baseURL, apiKey });
try {
  await client.chat.completions.create({ model: "any", messages: [] });
  stdout.write("ok");
} catch (error) {
  stdout.write(`${error.constructor.name} ${error.code}: ${error.message}`);
}
