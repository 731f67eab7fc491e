"""The API of the example. It limits nothing: Caddy does that in front of it."""

from fastapi import FastAPI

import accounts
import companies
import payments

app = FastAPI(title="CNPJ Aberto example", description="All the companies are made up.")
app.include_router(accounts.router)
app.include_router(companies.router)
app.include_router(payments.router)
