"""Writing many rows quickly."""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any


def insert_rows(connection: sqlite3.Connection, table: str, rows: Iterable[Sequence[Any]]) -> None:
    """Many rows a statement: `executemany` gives up the interpreter lock for each, and must win it back.

    `table` may list its columns.
    """
    source = iter(rows)
    while chunk := list(islice(source, 64)):
        places = ", ".join([f"({', '.join('?' * len(chunk[0]))})"] * len(chunk))
        connection.execute(f"INSERT INTO {table} VALUES {places}", [value for row in chunk for value in row])
