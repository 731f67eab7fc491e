// What the API and the limiter answer. The browser and the server read it alike.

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
  if (response.status === 429) return detail as Problem;
  return { error: typeof detail === "string" ? detail : `The API answered ${String(response.status)}.` };
}

export function readQuota({ headers }: Response): Quota | undefined {
  const layer = headers.get("X-RateLimit-Layer");
  const remaining = headers.get("X-RateLimit-Remaining");
  const limit = headers.get("X-RateLimit-Limit");
  return layer && remaining && limit ? { layer, remaining, limit } : undefined;
}

export function formatCNPJ(cnpj: string): string {
  return cnpj.replace(/^(..)(...)(...)(....)(..)$/, "$1.$2.$3/$4-$5");
}
