"""Accounts. Caddy limits attempts by address and failed logins by account. Nothing here spends quota."""

import hashlib
import hmac
import re
import secrets

from fastapi import APIRouter, Depends, HTTPException
from pydantic import BaseModel, Field

from credentials import current_user, new_key, new_token
from database import query

router = APIRouter(prefix="/api/auth")

SHORTEST_PASSWORD = 8
# Caddy counts fancier spellings as the plain address. An account under one of them could clear another's failures.
PLAIN_EMAIL = re.compile(r"[\w+-]+([.'][\w+-]+)*@[\w-]+(\.[\w-]+)*", re.ASCII)


class Login(BaseModel):
    email: str = Field(max_length=254)
    password: str = Field(max_length=1024)

    def address(self) -> str:
        email = self.email.strip().lower()
        if not PLAIN_EMAIL.fullmatch(email):
            raise HTTPException(422, "That is not a plain email address.")
        return email

    def password_hash(self, salt: bytes) -> bytes:
        return hashlib.scrypt(self.password.encode(errors="replace"), salt=salt, n=2**14, r=8, p=1)


class Session(BaseModel):
    token: str


class Account(BaseModel):
    id: int
    email: str
    plan: str


class Key(BaseModel):
    key: str


@router.post("/register", status_code=201)
def register(login: Login) -> Session:
    if len(login.password) < SHORTEST_PASSWORD:
        raise HTTPException(422, f"The password needs at least {SHORTEST_PASSWORD} characters.")
    salt = secrets.token_bytes(16)
    created = query(
        "INSERT INTO users (email, password_salt, password_hash) VALUES (%s, %s, %s)"
        " ON CONFLICT (email) DO NOTHING RETURNING id",
        login.address(),
        salt,
        login.password_hash(salt),
    )
    if not created:
        raise HTTPException(409, "That email already has an account.")
    return Session(token=new_token(created[0]["id"]))


@router.post("/login")
def sign_in(login: Login) -> Session:
    for user in query("SELECT id, password_salt, password_hash FROM users WHERE email = %s", login.address()):
        if hmac.compare_digest(login.password_hash(bytes(user["password_salt"])), bytes(user["password_hash"])):
            return Session(token=new_token(user["id"]))
    # Caddy's layer "logins" counts this status alone, and a 200 clears its count.
    raise HTTPException(401, "Wrong email or password.")


@router.get("/me")
def account(user_id: int = Depends(current_user)) -> Account:
    for user in query("SELECT id, email, plan FROM users WHERE id = %s", user_id):
        return Account(**user)
    raise HTTPException(401, "That account no longer exists.")


@router.post("/keys", status_code=201)
def create_key(owner: Account = Depends(account)) -> Key:
    return Key(key=new_key(owner.id))
