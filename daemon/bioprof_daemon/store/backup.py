"""A consistent copy of the state folder, made while the daemon runs."""

import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from bioprof_daemon.store import clips, journal
from bioprof_daemon.store.database import Database
from bioprof_model.support.files import replacing


def back_up(db: Database, folder: Path) -> None:
    """The store comes first. Labelled clips and the journal only ever grow, so they hold all that it refers to."""
    with replacing(folder) as draft:
        draft.mkdir(mode=0o700)
        (draft / db.clips_dir.name).mkdir()
        with closing(sqlite3.connect(draft / db.path.name)) as copy:
            db.connection.backup(copy)
        # When this is copied back, the first replaces any stale log, and the second doesn't replace a newer journal.
        (draft / f"{db.path.name}-wal").touch()
        if journals := journal.files(db):
            name = f"labels-{time.strftime('%Y%m%dT%H%M%S')}.jsonl"
            (draft / name).write_bytes(b"\n".join(path.read_bytes() for path in journals))
        for path in (clips.clip_path(db, name) for name in clips.names(db)):
            with suppress(FileNotFoundError):  # an unreviewed clip may go meanwhile
                shutil.copy2(path, draft / db.clips_dir.name)
        for name in ("bundle", "taught"):
            if (db.state_dir / name).is_dir():
                shutil.copytree(db.state_dir / name, draft / name, ignore=shutil.ignore_patterns(".*"))
