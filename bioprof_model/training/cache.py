"""What the encoder heard, on disk, so that it hears each file once. Keys come from a file's content, never its name."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.errors import BioprofError
from bioprof_model.files import cache_dir, sole_writer
from bioprof_model.heard import Heard, Layout


class EmbeddingCache:
    def __init__(self, embedding_id: str) -> None:
        path = cache_dir() / "embeddings" / f"{embedding_id}.sqlite"
        path.parent.mkdir(parents=True, exist_ok=True)
        self._folder = path.parent
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            self._db.executescript("""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stat TEXT, digest TEXT) WITHOUT ROWID;
                CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, count INTEGER, data BLOB);
                CREATE TABLE IF NOT EXISTS parts (
                    key TEXT, part INTEGER, is_last INTEGER, layout TEXT, heard BLOB, exact BLOB, UNIQUE (key, part)
                );
            """)
        except sqlite3.DatabaseError as error:
            raise BioprofError(f"the embedding cache {path} can't be used ({error}); delete it") from error

    def digest(self, path: Path) -> str:
        stat = path.stat()
        key = os.fsencode(path.absolute()), f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        if found := self._db.execute("SELECT digest FROM files WHERE path = ? AND stat = ?", key).fetchone():
            return found[0]
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        self._replace("files", *key, digest)
        return digest

    def has_heard(self, key: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM parts WHERE key = ? AND is_last", (key,)).fetchone())

    def heard(self, key: str) -> Iterator[tuple[Heard, Floats]]:
        """A part at a time, each with its whole windows' embeddings before rounding."""
        parts = self._db.execute("SELECT part FROM parts WHERE key = ? ORDER BY part", (key,)).fetchall()
        for (part,) in parts:
            one = "SELECT layout, heard, exact FROM parts WHERE key = ? AND part = ?"
            layout, data, exact = self._db.execute(one, (key, part)).fetchone()
            heard = Heard.from_bytes(Layout(*json.loads(layout)), data)
            yield heard, np.frombuffer(exact, np.float32).reshape(len(heard), -1)

    def put_heard(self, key: str, part: int, is_last: bool, heard: Heard, exact: Floats) -> None:
        data = heard.to_bytes(), exact.astype(np.float32).tobytes()
        self._replace("parts", key, part, is_last, json.dumps(heard.layout), *data)

    def array(self, key: str) -> Floats | None:
        found = self._db.execute("SELECT count, data FROM rows WHERE key = ?", (key,)).fetchone()
        return np.frombuffer(found[1], np.float32).reshape(found[0], -1) if found else None

    def put_array(self, key: str, rows: Floats) -> Floats:
        self._replace("rows", key, len(rows), rows.astype(np.float32).tobytes())
        return rows.astype(np.float32)

    def _replace(self, table: str, *row: object) -> None:
        with sole_writer(self._folder):
            self._db.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
