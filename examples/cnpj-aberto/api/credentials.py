"""Tokens and API keys. Caddy reads the same ones, in the same order, to know whom to count."""

import hashlib
import os
import secrets
from datetime import UTC, datetime, timedelta

import jwt
from fastapi import HTTPException, Request

from database import query

JWT_SECRET = os.environ["JWT_SECRET"]


def new_token(user_id: int) -> str:
    return jwt.encode({"sub": str(user_id), "exp": datetime.now(UTC) + timedelta(days=1)}, JWT_SECRET, "HS256")


def new_key(user_id: int) -> str:
    key = secrets.token_urlsafe()
    query("INSERT INTO api_keys (key_hash, user_id) VALUES (%s, %s) RETURNING user_id", key_hash(key), user_id)
    return key


def key_hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def current_user(request: Request) -> int:
    if key := request.headers.get("X-API-Key"):
        owners = query("SELECT user_id FROM api_keys WHERE key_hash = %s", key_hash(key))
        if owners:
            return int(owners[0]["user_id"])
    token = request.headers.get("Authorization", "").removeprefix("Bearer ") or request.cookies.get("session", "")
    try:
        return int(jwt.decode(token, JWT_SECRET, ["HS256"])["sub"])
    except jwt.PyJWTError:
        raise HTTPException(401, "Sign in first.") from None
