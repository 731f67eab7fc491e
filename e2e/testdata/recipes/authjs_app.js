// The real Auth.js, with one account, under the paths that it has in Next.js.
import { createServer } from "node:http";
import { env } from "node:process";

import { Auth, skipCSRFCheck } from "@auth/core";
import Credentials from "@auth/core/providers/credentials";

const authorize = ({ email, password }) => (email === "ana@example.com" && password === "right" ? { id: "ana" } : null);
const config = {
  basePath: "/api/auth",
  trustHost: true,
  skipCSRFCheck,
  secret: "a-secret-for-this-test",
  logger: { error() {} },
  providers: [Credentials({ authorize })],
};

createServer(async (req, res) => {
  const request = new Request(`http://localhost${req.url}`, { method: req.method, headers: req.headers, body: req, duplex: "half" });
  const response = await Auth(request, config);
  res.writeHead(response.status, [...response.headers].flat()).end(await response.text());
}).listen(Number(env.PORT), "127.0.0.1");
