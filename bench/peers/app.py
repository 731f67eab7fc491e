"""The same three limits inside a FastAPI app, as such apps usually have them.

Each request verifies its token and sends Redis one command after another, and
each refusal waits for its row in Postgres. LIMITER=off leaves the bare app, and
LIMIT_SCALE multiplies the limits.
"""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import jwt
from fastapi import Depends, FastAPI, HTTPException, Request
from psycopg2.pool import ThreadedConnectionPool
from redis import Redis

SCALE = int(os.getenv("LIMIT_SCALE", "1"))
PER_DAY = {"free": 200, "pro": 5000}
PER_MINUTE = {"anon": 10, "free": 40}
COOLDOWN = 10

cache = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)
# FastAPI runs a synchronous dependency on up to 40 threads.
connections = ThreadedConnectionPool(10, 41, os.environ["DATABASE_URL"])


@dataclass
class Caller:
    ip: str
    user: str | None = None
    plan: str = "anon"


def execute(statement: str, *values: str | None) -> str | None:
    connection = connections.getconn()
    connection.autocommit = True
    try:
        with connection.cursor() as cursor:
            cursor.execute(statement, values)
            rows = cursor.fetchall()
    finally:
        connections.putconn(connection)
    return str(rows[0][0]) if rows else None


def identify(request: Request) -> Caller:
    caller = Caller(request.client.host if request.client else "")
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    try:
        caller.user = str(jwt.decode(token, os.environ["JWT_SECRET"], ["HS256"])["sub"])
    except jwt.PyJWTError:
        return caller
    plan = cache.get(f"uplan:{caller.user}")
    if plan is None:
        plan = execute("SELECT plan FROM users WHERE id = %s", caller.user) or "free"
        cache.setex(f"uplan:{caller.user}", 300, plan)
    caller.plan = str(plan)
    return caller


def exceeds(key: str, limit: int, seconds: int) -> bool:
    used = int(str(cache.incr(key)))
    if used == 1:
        cache.expire(key, seconds)
    return used > limit * SCALE


def too_fast(caller: Caller) -> bool:
    counter, lock = (f"rl:{kind}:{caller.plan}:{caller.ip}" for kind in ("cnt", "lock"))
    if cache.exists(lock):
        return True
    if not exceeds(counter, PER_MINUTE[caller.plan], 60):
        return False
    cache.setex(lock, COOLDOWN, 1)
    cache.delete(counter)
    return True


def out_of_quota(caller: Caller) -> bool:
    today = datetime.now(ZoneInfo("America/Sao_Paulo")).strftime("%Y%m%d")
    return exceeds(f"rl:day:{caller.user}:{today}", PER_DAY[caller.plan], 86400)


def enforce(request: Request) -> None:
    path, caller = request.url.path, identify(request)
    if path.startswith("/api/auth/"):
        refused = exceeds(f"rl:auth:{caller.ip}:{datetime.now(UTC):%Y%m%d%H%M}", 10, 60)
    else:
        throttled = caller.plan in PER_MINUTE and path.startswith("/api/cnpj/")
        refused = (throttled and too_fast(caller)) or (caller.user is not None and out_of_quota(caller))
    if refused:
        execute(
            "INSERT INTO throttle_events (user_id, plan, path, visitor_id) VALUES (%s, %s, %s, %s) RETURNING id",
            caller.user,
            caller.plan,
            path,
            request.headers.get("X-Visitor-Id"),
        )
        raise HTTPException(429, "Refused by the app")


app = FastAPI(dependencies=None if os.getenv("LIMITER") == "off" else [Depends(enforce)])


@app.get("/{path:path}")
async def anything(path: str) -> dict[str, str]:
    return {"path": path}
