"""Correcting stored times when a source's `timezone` is changed. No audio is read."""

from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path

import structlog

from bioprof_daemon.records import Note, Recording
from bioprof_daemon.settings import zone
from bioprof_daemon.sources import timestamps
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database


def correct_times(db: Database, zones: dict[str, str | None]) -> None:
    """By source. Only a zone that is set counts: this machine's own may change with nothing wrong in the store."""
    for source, own in ((source, zone(name)) for source, name in zones.items() if name):
        if not (stale := recordings.in_another_zone(db, source, str(own))):
            continue
        corrected = [_in_zone(recording, own) for recording in stale]
        with db.transaction() as connection:
            for recording in corrected:
                recordings.save(connection, Note(recording))
        pairs = zip(stale, corrected, strict=True)
        if count := sum((old.start, old.utc_offset_s) != (new.start, new.utc_offset_s) for old, new in pairs):
            structlog.get_logger().warning(
                "stored times are corrected to the `timezone`", source=source, recordings=count, timezone=str(own)
            )


def _in_zone(old: Recording, own: tzinfo) -> Recording:
    if old.time_source in ("mtime", "clock"):
        return replace(old, **timestamps.in_zone(old.start, own, old.time_source)._asdict())
    if not old.zone and old.time_source == "name" and timestamps.name_gives_offset(Path(old.file or "").name):
        return replace(old, zone=None)  # store format 1 didn't note whether the setting had been used
    written = datetime.fromtimestamp(old.start + old.utc_offset_s, UTC).replace(tzinfo=None)
    began = timestamps.as_local(written, own, old.time_source, old.mtime_ns / 1e9, old.duration_s)
    return replace(old, **began._asdict())
