// What the API and the limiter answer. The browser and the server read it alike.

/** How long a fetch may take, with its body. */
export const deadlineMs = 15_000;

export interface Company {
  cnpj: string;
  name: string;
  city: string;
  founded: number;
}

export interface Account {
  id: number;
  email: string;
  plan: string;
}

/** What the limiter answers at its `usage_path`. */
export interface Usage {
  plan: string;
  layers: { layer: string; used: number; limit: number }[];
}

/** Why a request failed. Only the limiter's refusals have more than `error`. */
export interface Problem {
  error: string;
  retry_after?: number;
  upgrade_url?: string;
  layer?: string;
}

export interface Quota {
  layer: string;
  remaining: string;
  limit: string;
}

export async function readBody<T>(response: Response): Promise<T> {
  if (!response.ok) throw new Error(`the API answered ${String(response.status)}`);
  return (await response.json()) as T;
}

/** Caddy refuses in FastAPI's shape, so one function reads the errors of both. */
export async function readProblem(response: Response): Promise<Problem> {
  const { detail } = (await response.json().catch(() => ({}))) as { detail?: unknown };
  if (detail instanceof Object && "error" in detail) return detail as Problem;
  return { error: typeof detail === "string" ? detail : `The API answered ${String(response.status)}.` };
}

export function readQuota({ headers }: Response): Quota | undefined {
  const layer = headers.get("X-RateLimit-Layer");
  const remaining = headers.get("X-RateLimit-Remaining");
  const limit = headers.get("X-RateLimit-Limit");
  return layer && remaining && limit ? { layer, remaining, limit } : undefined;
}

// A burst has no fixed length: it starts afresh after its cooldown, well within the minute.
export function periodOf(layer: string): string {
  return layer === "daily" ? "today" : "in this burst";
}

export function formatCNPJ(cnpj: string): string {
  return cnpj.replace(/^(..)(...)(...)(....)(..)$/, "$1.$2.$3/$4-$5");
}
