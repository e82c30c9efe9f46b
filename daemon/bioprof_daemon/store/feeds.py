"""How far each output has got through the events or the alerts."""

import sqlite3
from typing import Literal, TypeAlias

from bioprof_daemon.store.database import Database

Table: TypeAlias = Literal["events", "alerts"]


def last(db: Database, table: Table) -> int:
    return db.value(f"SELECT coalesce(max(seq), 0) FROM {table}")


def after(db: Database, table: Table, seq: int, count: int) -> list[sqlite3.Row]:
    rows = "event_rows" if table == "events" else table
    return db.execute(f"SELECT * FROM {rows} WHERE seq > ? ORDER BY seq LIMIT ?", seq, count).fetchall()


def cursor(db: Database, output: str) -> int | None:
    return db.value("SELECT seq FROM cursors WHERE output = ?", output)


def advance(db: Database, output: str, seq: int) -> None:
    db.execute("REPLACE INTO cursors VALUES (?, ?)", output, seq)
