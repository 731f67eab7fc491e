"""The app's own tables, which are in schema.sql."""

import os
from typing import Any

from psycopg2.extras import RealDictCursor
from psycopg2.pool import ThreadedConnectionPool

# FastAPI runs synchronous code on up to 40 threads.
pool = ThreadedConnectionPool(4, 40, os.environ["DATABASE_URL"])


def query(statement: str, *values: object) -> list[dict[str, Any]]:
    """Run one statement that returns rows, and commit it."""
    connection = pool.getconn()
    try:
        with connection, connection.cursor(cursor_factory=RealDictCursor) as cursor:
            cursor.execute(statement, values)
            return list(cursor.fetchall())
    finally:
        pool.putconn(connection)
