"""Making the store ready for use: new, from an earlier format, damaged, or behind its journal."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from bioprof_daemon.store import clips, journal, salvage
from bioprof_daemon.store.database import Database, is_damage
from bioprof_daemon.store.disk_full import if_room
from bioprof_daemon.store.migration import VERSION, bring_up_to_date
from bioprof_model.errors import BioprofError
from bioprof_model.support.files import sole_writer

_ALWAYS_CHECKED_BYTES = 1 << 30
_log = structlog.get_logger()


@contextmanager
def existing(state_dir: Path) -> Iterator[Database]:
    """For the commands that work beside the daemon."""
    db = Database(state_dir)
    with db.explaining_errors():
        if not db.path.exists() or not _version(db):
            problem = "has lost its store; start bioprof-daemon, which brings back its labels"
            new = "has no store; run bioprof-daemon first, or give its --state-dir"
            raise BioprofError(f"{state_dir} {problem if journal.files(db) else new}")
        if _version(db) < VERSION:
            if db.in_use():
                raise BioprofError(f"an earlier BioPROF is analysing into {state_dir}; restart it to upgrade the store")
            with db.analysing():
                prepare(db)
        elif not journal.is_in_step(db):
            with if_room():
                journal.reconcile(db)
        try:
            yield db
        finally:
            db.close()


def prepare(db: Database) -> None:
    """Create the store, or check the one that is there. The caller is `analysing`."""
    db.close()
    db.clips_dir.mkdir(exist_ok=True)
    try:
        version = _version(db)
        damage = _damage(db) if version else None
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        version, damage = 0, str(error)
    aside = db.state_dir / f"damaged-{time.strftime('%Y%m%dT%H%M%S')}-{time.time_ns() % 1000:03}"
    incomplete = _replace_with_what_is_sound(db, aside) if damage else set()
    if 0 < _version(db) < VERSION:
        _log.info("upgrading the store; this happens once", format=VERSION)
    if _version(db) < VERSION:
        with sole_writer(db.state_dir):
            bring_up_to_date(db.connection)
    if damage:
        unmended = salvage.repair(db, incomplete)
        cure = {"to_mend": f"{unmended} recordings lost events; run `bioprof reanalyse`"} if unmended else {}
        _log.error("the store was damaged; what was sound is kept", damage=damage, original_in=str(aside), **cure)
    journal.reconcile(db)
    clips.forget_missing(db)
    # Any of these might have been labelled, if the labels' own copy was lost too or never made.
    strays = clips.strays(db) if damage or version < VERSION else []
    for path in strays:
        (aside / "clips").mkdir(parents=True, exist_ok=True)
        path.rename(aside / "clips" / path.name)
    if not version and not damage and (strays or journal.files(db)):
        _log.error("the store was missing or empty; recordings that are still there will be analysed again")
    if aside.exists() and (damage or not version):
        db.set_fact("damaged", str(aside))
    db.damage_seen.unlink(missing_ok=True)


def _version(db: Database) -> int:
    if (version := db.value("PRAGMA user_version")) > VERSION:
        raise BioprofError(f"{db.path} has format {version}, from a newer BioPROF; upgrade this one")
    return version


def _damage(db: Database) -> str | None:
    """A large store takes minutes to check, and SQLite's checks miss some damage, such as to its list of free pages."""
    if db.damage_seen.exists():
        return "it was met in use"
    if db.path.stat().st_size > _ALWAYS_CHECKED_BYTES:
        return None
    return str(db.value("PRAGMA quick_check(1)")).removeprefix("ok") or None


def _replace_with_what_is_sound(db: Database, aside: Path) -> set[int] | None:
    """The damaged files go into `aside`. Returns what `salvage.copy` does."""
    db.close()
    draft = db.path.with_name(".salvaged.sqlite")
    draft.unlink(missing_ok=True)
    try:
        incomplete = salvage.copy(db.path, draft)
        aside.mkdir()
        for path in sorted(db.state_dir.glob(f"{db.path.name}*"), reverse=True):
            with suppress(FileNotFoundError):
                path.rename(aside / path.name)
        draft.replace(db.path)
    finally:
        draft.unlink(missing_ok=True)
    return incomplete
