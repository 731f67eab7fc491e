"""The data that scrapers want. All of it is made up."""

import re
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel

from credentials import current_user
from database import query

router = APIRouter(prefix="/api")


class Company(BaseModel):
    cnpj: str
    name: str
    city: str
    founded: int
    notice: str = "Made-up data."


def company_row(cnpj: str) -> dict[str, Any]:
    for row in query("SELECT * FROM companies WHERE cnpj = %s", re.sub(r"\W", "", cnpj)):
        return row
    raise HTTPException(404, "No company has that CNPJ.")


@router.get("/cnpj/{cnpj}")
def look_up(cnpj: str) -> Company:
    return Company(**company_row(cnpj))


@router.get("/cnpj/{cnpj}/partners", dependencies=[Depends(current_user)])
def partners(cnpj: str) -> list[str]:
    return list(company_row(cnpj)["partners"])


@router.get("/search")
def search(response: Response, q: str = Query(max_length=100)) -> list[Company]:
    bare = re.sub(r"(?<=\d)[./-]", "", q)  # a CNPJ without its punctuation
    patterns = [f"%{word}%" for word in re.findall(r"[^\W_]+", bare)]
    rows = query(
        "SELECT *, count(*) OVER () AS total FROM companies"
        " WHERE concat_ws(' ', cnpj, name, city) ILIKE ALL (%s) ORDER BY name LIMIT 20",
        patterns,
    )
    response.headers["X-Total-Count"] = str(rows[0]["total"] if rows else 0)
    return [Company(**row) for row in rows]
