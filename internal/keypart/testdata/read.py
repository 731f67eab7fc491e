"""Reads a list of requests from stdin, and prints what Starlette finds in each."""

import asyncio
import base64
import email.message
import json
import logging
import sys
import unicodedata

import multipart  # noqa: F401 (without it, Starlette would find no form and the test would pass)
from starlette.requests import Request


def is_json(content_type):
    """Says whether FastAPI would call request.json()."""
    if not content_type:
        return True
    message = email.message.Message()
    message["content-type"] = content_type
    kind = message.get_content_type()
    return kind == "application/json" or (kind.startswith("application/") and kind.endswith("+json"))


async def find(case):
    header, data = (base64.b64decode(case[key] or "") for key in ("ContentType", "Data"))
    name = case["Field"]
    chunks = [{"type": "http.request", "body": data}]

    async def receive():
        return chunks.pop()

    headers = [(b"content-type", header), (b"cookie", data)]
    request = Request({"type": "http", "headers": headers, "query_string": data}, receive)
    if case["Source"] == "query":
        return request.query_params.get(name)
    if case["Source"] == "cookie":
        return request.cookies.get(name)
    if not is_json(request.headers["content-type"]):
        return (await request.form()).get(name)
    value = await request.json()
    for step in name.split("."):
        value = value[step]
    return value


async def read(case):
    try:
        value = await find(case)
    except Exception:  # The app would answer with an error.
        return None
    return str(value).strip().lower() if type(value) in (str, int, float) else None


def respellings():
    """Pairs texts with what apps make of them. Django compares accounts by NFKC and casefold()."""
    texts = [*map(chr, range(0xD800)), *map(chr, range(0xE000, 0x20000)), "ΟΔΟΣ"]
    changes = (
        lambda text: text.strip().lower(),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: unicodedata.normalize("NFKC", text).casefold(),
    )
    return [(text, change(text)) for text in texts for change in changes if change(text) != text]


async def main():
    logging.disable()
    found = [await read(case) for case in json.load(sys.stdin)]
    json.dump({"Found": found, "Changed": respellings()}, sys.stdout)


asyncio.run(main())
