"""Embeddings on disk, so that each is computed once. Keys come from a file's content, never its name."""

import hashlib
import json
import os
import sqlite3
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
                CREATE TABLE IF NOT EXISTS heard (key TEXT PRIMARY KEY, layout TEXT, data BLOB);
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

    def count(self, key: str) -> int:
        """The number of rows under `key`; 0 if it is absent."""
        return (self._db.execute("SELECT count FROM rows WHERE key = ?", (key,)).fetchone() or [0])[0]

    def get(self, key: str) -> Floats:
        count, data = self._db.execute("SELECT count, data FROM rows WHERE key = ?", (key,)).fetchone()
        return np.frombuffer(data, np.float32).reshape(count, -1)

    def put(self, key: str, rows: Floats) -> None:
        self._replace("rows", key, len(rows), rows.astype(np.float32).tobytes())

    def get_heard(self, key: str) -> Heard:
        layout, data = self._db.execute("SELECT layout, data FROM heard WHERE key = ?", (key,)).fetchone()
        return Heard.from_bytes(Layout(*json.loads(layout)), data)

    def put_heard(self, key: str, heard: Heard) -> None:
        self._replace("heard", key, json.dumps(heard.layout), heard.to_bytes())

    def _replace(self, table: str, *row: object) -> None:
        with sole_writer(self._folder):
            self._db.execute(f"REPLACE INTO {table} VALUES (?, ?, ?)", row)

    def close(self) -> None:
        self._db.close()
