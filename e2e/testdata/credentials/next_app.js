// The server side of a Node.js app, with the real library that LIBRARY names. It reaches no server but DATABASE_URL.
//
// POST /signin sets the library's cookies. Any other request is answered with the user whom the library accepts.
import { createServer } from "node:http";
import { env } from "node:process";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";

import { Auth, skipCSRFCheck } from "@auth/core";
import { getToken } from "@auth/core/jwt";
import Credentials from "@auth/core/providers/credentials";
import { createServerClient, parseCookieHeader, serializeCookieHeader } from "@supabase/ssr";

const authjs = {
  async signIn({ claims, secret = env.AUTH_SECRET, https = false, cookieName, maxAge = 3600 }) {
    const response = await Auth(new Request("http://app.test/auth/callback/credentials", { method: "POST" }), {
      basePath: "/auth",
      trustHost: true,
      skipCSRFCheck,
      secret,
      useSecureCookies: https,
      cookies: cookieName ? { sessionToken: { name: cookieName } } : {},
      jwt: { maxAge },
      providers: [Credentials({ authorize: () => ({ id: claims.sub }) })],
      callbacks: { jwt: ({ token }) => ({ ...token, ...claims }) },
    });
    return response.headers.getSetCookie();
  },

  async user(req) {
    const token = await getToken({ req, secret: env.AUTH_SECRET });
    return token?.sub;
  },
};

// answer stands in for Supabase's servers.
function supabaseClient(cookies, answer, cookieEncoding) {
  return createServerClient("https://abcdefgh.supabase.co", "publishable-key", {
    cookies,
    cookieEncoding,
    global: { fetch: async (url) => answer(url) },
    realtime: { transport: class {} }, // Node.js 20 has no WebSocket, and none is opened
  });
}

const supabase = {
  async signIn({ session, encoding }) {
    const lines = [];
    const setAll = (all) => lines.push(...all.map((c) => serializeCookieHeader(c.name, c.value, c.options)));
    const client = supabaseClient({ getAll: () => [], setAll }, () => Response.json(session), encoding);
    await client.auth.signInWithPassword({ email: "user@example.com", password: "any" });
    return lines;
  },

  async user(req) {
    const cookies = { getAll: () => parseCookieHeader(req.headers.cookie ?? ""), setAll() {} };
    const answer = (url) => (url.endsWith("/jwks.json") ? new Response(env.JWKS) : Response.json({}, { status: 401 }));
    try {
      const { data } = await supabaseClient(cookies, answer).auth.getClaims();
      return data?.claims.sub;
    } catch {
      return undefined; // it throws on some broken tokens
    }
  },
};

async function clerk() {
  const { verifyToken } = await import("@clerk/backend");
  return {
    async user(req) {
      const token = req.headers.authorization.replace("Bearer ", "");
      return (await verifyToken(token, { jwtKey: env.PUBLIC_KEY }).catch(() => undefined))?.sub;
    },
  };
}

async function expressSession() {
  const { default: session } = await import("express-session");
  const { default: storeFor } = await import("connect-pg-simple");
  const store = new (storeFor(session))({ conString: env.DATABASE_URL, createTableIfMissing: true });
  const load = promisify(session({ store, secret: env.AUTH_SECRET, resave: false, saveUninitialized: false }));
  return {
    async signIn({ user }, req, res) {
      await load(req, res);
      req.session.userId = user;
      await promisify(req.session.save).call(req.session);
      return []; // the library adds its cookie as the response leaves
    },

    async user(req, res) {
      await load(req, res);
      return req.session.userId;
    },
  };
}

async function betterAuth() {
  const { betterAuth } = await import("better-auth");
  const { getMigrations } = await import("better-auth/db/migration");
  const { fromNodeHeaders } = await import("better-auth/node");
  const { Pool } = await import("pg");
  const options = {
    baseURL: "https://app.test",
    secret: env.AUTH_SECRET,
    database: new Pool({ connectionString: env.DATABASE_URL }),
    emailAndPassword: { enabled: true },
    telemetry: { enabled: false },
  };
  await (await getMigrations(options)).runMigrations();
  const { api } = betterAuth(options);
  return {
    async signIn({ user }) {
      const body = { name: user, email: `${user}@example.com`, password: "a made-up password" };
      return (await api.signUpEmail({ body, asResponse: true })).headers.getSetCookie();
    },

    async user(req) {
      return (await api.getSession({ headers: fromNodeHeaders(req.headers) }))?.user.id;
    },
  };
}

const library = await { authjs: () => authjs, supabase: () => supabase, clerk, expressSession, betterAuth }[env.LIBRARY]();

createServer({ maxHeaderSize: 64 << 10 }, async (req, res) => {
  if (req.url === "/signin") {
    res.setHeader("Set-Cookie", await library.signIn(await json(req), req, res)).end();
    return;
  }
  const { cookie, "x-seen-user": counted, "x-seen-plan": plan } = req.headers;
  res.end(JSON.stringify({ accepted: await library.user(req, res), counted, plan, cookie }));
}).listen(Number(env.PORT), "127.0.0.1");
