"""The payment provider's webhook: the one place where the app speaks to the limiter."""

import hmac
import logging
import os

from fastapi import APIRouter, Depends, Header, HTTPException, Request
from pydantic import BaseModel
from redis import Redis, RedisError

from database import query

router = APIRouter(prefix="/api/payment")

WEBHOOK_SECRET = os.environ["WEBHOOK_SECRET"].encode()
redis = Redis.from_url(os.environ["REDIS_URL"], socket_timeout=5)


class Payment(BaseModel):
    user_id: int


async def signed_by_provider(request: Request, x_signature: str = Header("")) -> None:
    expected = hmac.new(WEBHOOK_SECRET, await request.body(), "sha256").hexdigest()
    if not hmac.compare_digest(x_signature.encode(), expected.encode()):
        raise HTTPException(401, "Wrong signature.")


@router.post("/webhook", dependencies=[Depends(signed_by_provider)])
def paid(payment: Payment) -> dict[str, str]:
    # Commit first: a request between the two steps would otherwise cache the old plan again.
    if not query("UPDATE users SET plan = 'pro' WHERE id = %s RETURNING id", payment.user_id):
        raise HTTPException(404, "No such user.")
    try:
        redis.delete(f"uplan:{payment.user_id}")
    except RedisError as error:
        logging.warning("The old plan of user %s may still be cached: %s", payment.user_id, error)
        # A 503 makes the provider call again, and both steps are safe to repeat.
        raise HTTPException(503, "The payment is stored. Its limits may take a few minutes to apply.") from error
    return {"plan": "pro"}
