"""Giving recordings their site, place and true time, and correcting stored ones when those change. No audio is read."""

from datetime import UTC, datetime, tzinfo
from pathlib import Path

import structlog

from bioprof_daemon.config.settings import Settings, zone
from bioprof_daemon.config.sites import Sites
from bioprof_daemon.records import Recording, RecordingState
from bioprof_daemon.sources import timestamps
from bioprof_daemon.sources.name_times import time_in_name
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database

_A_TRANSACTION = 2000


def placed(recording: Recording, sites: Sites, source_zone: str | None) -> Recording:
    """It starts from what the recorder wrote, so doing it again, or with other `sites`, is safe.

    Only a zone that is set counts: this machine's own may change with nothing wrong in the store.
    """
    deployment, is_listed = sites.of(recording)
    own = recording
    if own.clock_error_s or own.own_offset_s is not None:
        offset_s = own.utc_offset_s if own.own_offset_s is None else own.own_offset_s
        own = _moved(own._replace(utc_offset_s=offset_s, own_offset_s=None), 0)
    name = (deployment and deployment.timezone) or source_zone
    if name and own.zone is not None and own.zone != str(zone(name)):
        own = _in_zone(own, zone(name))
    if deployment and deployment.clock_error_s and own.time_source != "clock":
        own = _moved(own, deployment.clock_error_s)
    if deployment and name and (deployment.timezone or own.zone is not None):
        offset_s = timestamps.in_zone(own.start, zone(name), "").utc_offset_s
        if offset_s != own.utc_offset_s and own.time_flag != "nonexistent":
            own = own._replace(utc_offset_s=offset_s, own_offset_s=own.utc_offset_s)
    site = deployment.site if deployment else "" if is_listed else None
    place = str(deployment.place) if deployment and deployment.place else None
    return own if (own.site, own.site_place) == (site, place) else own._replace(site=site, site_place=place)


def correct_stored(
    db: Database, sites: Sites, zones: dict[str, str | None], patterns: dict[str, str | None] | None = None
) -> None:
    """`zones` and the `patterns` of times in names are by source, and hold until others are given.

    Where a place or a week may have changed, the season is marked for a replay.
    """
    before = db.fact("placed") or {}
    known = before.get("zones", {}) | {source: name for source, name in zones.items() if name}
    read_with = before.get("patterns", {})
    unread = {
        source: own
        for source, own in (patterns or {}).items()
        if read_with.get(source, "") != (own or read_with.get(source))
    }
    if before == (state := {"sites": sites.id, "zones": known, "patterns": read_with | unread}):
        return

    def corrected(old: Recording) -> Recording:
        name = known.get(old.source)
        return placed(_named_again(old, name, unread[old.source]) if old.source in unread else old, sites, name)

    moved, changed = 0, 0
    for batch in recordings.in_batches(db, _A_TRANSACTION):
        pairs = [(old, new) for old in batch if (new := corrected(old)) != old]
        with db.transaction() as connection:
            for _, new in pairs:
                recordings.save(connection, RecordingState(new))
            if any((old.site_place, old.start) != (new.site_place, new.start) for old, new in pairs):
                recordings.ask_for_replay(db)
        moved += sum((old.start, old.utc_offset_s) != (new.start, new.utc_offset_s) for old, new in pairs)
        changed += sum((old.site, old.site_place) != (new.site, new.site_place) for old, new in pairs)
    db.set_fact("placed", state)
    if moved:
        structlog.get_logger().warning(
            "stored times are corrected to their names, the `timezone` or sites.csv", recordings=moved
        )
    if changed:
        structlog.get_logger().info("stored recordings have their new sites", recordings=changed)


def source_zones(settings: Settings) -> dict[str, str | None]:
    return {source.name: source.timezone for source in settings.sources}


def _named_again(old: Recording, source_zone: str | None, pattern: str | None) -> Recording:
    """With the time that its name gives now, after an upgrade or with a new pattern."""
    if old.time_source not in ("name", "mtime") or not old.file:
        return old
    new = timestamps.start_of({}, old.file, zone(source_zone), old.mtime_ns / 1e9, old.duration_s, pattern)
    is_as_written = abs(new.start + new.utc_offset_s - old.as_written) < 1e-3 and old.time_source == "name"
    is_settled = old.time_flag == "ambiguous" and not new.time_flag
    if new.time_source == "mtime" or (is_as_written and not is_settled and (new.zone or new.start == old.clock_start)):
        return old
    return old._replace(**new._asdict(), clock_error_s=0, own_offset_s=None)


def _moved(old: Recording, clock_error_s: float) -> Recording:
    start = min(max(round(old.clock_start - clock_error_s, 6), -2e9), 2e10)
    flag = timestamps.checked(
        datetime.fromtimestamp(start, UTC), "", old.time_flag if old.time_flag != "impossible" else None
    )
    return old._replace(start=start, clock_error_s=round(old.clock_start - start, 6), time_flag=flag.time_flag)


def _in_zone(old: Recording, own: tzinfo) -> Recording:
    if old.time_source in timestamps.ABSOLUTE:
        return old._replace(**timestamps.in_zone(old.start, own, old.time_source)._asdict())
    if not old.zone and old.time_source == "name" and timestamps.name_gives_offset(Path(old.file or "").name):
        return old._replace(zone=None)  # store format 1 didn't note whether the setting had been used
    written = datetime.fromtimestamp(old.start + old.utc_offset_s, UTC).replace(tzinfo=None)
    began = timestamps.as_local(written, own, old.time_source, old.mtime_ns / 1e9, old.duration_s)
    named = time_in_name(Path(old.file or ""), old.mtime_ns / 1e9) if old.time_flag == "ambiguous" else None
    if named and named.is_ambiguous:  # which no zone mends
        began = began._replace(time_flag="ambiguous")
    return old._replace(**began._asdict())
