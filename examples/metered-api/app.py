"""An API that is sold by the credit. It says what each request cost, and Caddy does the counting."""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import AsyncIterator
from contextlib import closing
from http.client import HTTPConnection
from http.client import HTTPException as BrokenResponse

import anyio
import psycopg2
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

DATABASE_URL = os.environ["DATABASE_URL"]
ADMIN_TOKEN = os.environ["ADMIN_TOKEN"]
CONSOLE = "localhost:8081"
RETRY_WAITS = (0, 1, 2, 4, 8, 15, 30)  # seconds before each try
FRUITS = ("apple", "apricot", "banana", "cherry", "grape", "mango", "papaya")

app = FastAPI(title="Metered API")


def current_account(x_api_key: str = Header("")) -> str:
    """Caddy counts, and does not authenticate, so the app checks the key too."""
    key_hash = hashlib.sha256(x_api_key.encode()).hexdigest()
    with closing(psycopg2.connect(DATABASE_URL, connect_timeout=5)) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT account_id FROM api_keys WHERE key_hash = %s", [key_hash])
        if row := cursor.fetchone():
            return str(row[0])
    raise HTTPException(401, "Unknown API key.")


@app.get("/v1/search", dependencies=[Depends(current_account)])
def search(q: str, response: Response) -> list[str]:
    results = [fruit for fruit in FRUITS if q in fruit]
    response.headers["X-Credits-Used"] = str(len(results))
    return results


@app.get("/v1/chat")
def chat(words: int = Query(ge=1, le=1000), account: str = Depends(current_account)) -> StreamingResponse:
    async def answer() -> AsyncIterator[str]:
        written = 0
        try:
            while written < words:
                await anyio.sleep(0.05)  # stands for a language model
                written += 1
                yield f"word{written}\n"
        finally:
            # A client that hangs up cancels the stream, and without the shield would cancel the charge too.
            with anyio.CancelScope(shield=True):
                await charge(account, written)

    return StreamingResponse(answer(), media_type="text/plain")


async def charge(account: str, amount: int) -> None:
    """Every try has the same reference, so the account pays once however many of them arrive."""
    body = json.dumps({"user_id": account, "layers": ["credits"], "amount": amount, "reference": str(uuid.uuid4())})
    for wait in RETRY_WAITS:
        await anyio.sleep(wait)
        status, reply = await run_in_threadpool(post_charge, body)
        if status == 200:
            return
        if status < 500:
            break
        logging.warning("A charge is not complete yet: %s", reply)
    logging.error("Gave up on the charge %s: %s", body, reply)


def post_charge(body: str) -> tuple[int, str]:
    try:
        with closing(HTTPConnection(CONSOLE, timeout=15)) as console:
            console.request("POST", "/api/charges", body, {"Authorization": f"Bearer {ADMIN_TOKEN}"})
            response = console.getresponse()
            return response.status, response.read().decode()
    except (OSError, BrokenResponse) as error:
        return 503, str(error)
