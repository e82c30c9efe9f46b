"""bioprof reanalyse: decide stored recordings again, from the store where it can and from audio where it must."""

import os
import sys
from argparse import Namespace
from collections import Counter, deque
from pathlib import Path
from types import SimpleNamespace

import structlog

from bioprof_daemon.analysis.model_choice import as_served, current_model, expected_in, fingerprint
from bioprof_daemon.analysis.replay import Replay, batches
from bioprof_daemon.config.settings import Folder, Settings
from bioprof_daemon.records import Recording, short_hash
from bioprof_daemon.sources.placing import correct_stored
from bioprof_daemon.sources.reader import FileVisit
from bioprof_daemon.station import Station
from bioprof_daemon.store import events, heard, recordings, selection
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.opening import existing
from bioprof_daemon.store.recordings import Stored
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model.errors import UsageError
from bioprof_model.labels import UNKNOWN
from bioprof_model.model import Model
from bioprof_model.scorer import Scorer

_CHANGES_SHOWN = 20


def run(settings: Settings, options: Namespace) -> None:
    with existing(settings.state_dir) as db:
        settings = as_served(settings, db)
        if strangers := set(options.source) - selection.present(db, "source"):
            raise UsageError(f"the store has no source '{min(strangers)}'; `bioprof status` lists them")
    station = Station(settings.model_copy(update={"mqtt": None, "notify": []}))
    with station.opened(print_replays=not sys.stdout.isatty()):
        db, model = station.db, current_model(settings, station.db)
        zones = _zones(db, settings, options.source)
        correct_stored(db, station.writer.sites, zones)
        for source in zones:
            if place := settings.places.get(source, settings.at):
                recordings.give_place(db, source, str(place))
        if not options.source:
            db.set_fact("replay_asked", None)
        space, stored = EmbeddingSpace.find(db, model), recordings.analysed(db, options.source)
        replayable, unheard = list[Stored](), list[tuple[Stored, Recording]]()
        for own in stored:
            old, wanted = own.recording, fingerprint(model, expected_in(own.recording, model, settings))
            is_cut_alike = _cutting(old, settings) == (old.hop_s, old.channel)
            if is_cut_alike and (own.decided_with == wanted or not old.next_window):
                continue
            if is_cut_alike and space and heard.is_complete(db, own.id, old.next_window, space):
                replayable.append(own)
            else:
                unheard.append((own, _second_hearing(old, wanted, *_cutting(old, settings))))
        changing = [own.id for own in replayable] + [own.id for own, _ in unheard]
        before = events.tally(db, changing)
        station.now_running()
        replayed = _replay(station, model, space, replayable) if space and replayable else 0
        outcomes = _hear_again(station, model, [again for _, again in unheard])
        after = events.tally(db, changing)
    structlog.get_logger().info(
        "reanalysed" if replayed + len(outcomes) == len(changing) else "stopped; run it again to go on",
        bundle=model.id,
        recordings=replayed + sum(outcomes),
        from_the_store=replayed,
        from_audio=sum(outcomes),
        missing_or_changed=outcomes.count(False),
        up_to_date=len(stored) - len(changing),
        **_changes(before, after),
    )


def _zones(db: Database, settings: Settings, chosen: list[str]) -> dict[str, str | None]:
    """A source that these settings don't list gets their general `timezone`."""
    general = dict.fromkeys(selection.present(db, "source"), settings.timezone)
    zones = general | {source.name: source.timezone for source in settings.sources}
    return {name: zone for name, zone in zones.items() if name in chosen or not chosen}


def _cutting(old: Recording, settings: Settings) -> tuple[float, str]:
    """A recording keeps its hop and channel unless the settings give them. Live audio can't be cut again."""
    given = settings.model_fields_set if old.outcome != "live" else set()
    own = [source for source in settings.watch if source.name == old.source and "channel" in source.model_fields_set]
    channel = own[0].channel if own else settings.channel if "channel" in given else old.channel
    return settings.hop_s if "hop_s" in given else old.hop_s, str(channel)


def _second_hearing(old: Recording, decided_with: str, hop_s: float, channel: str) -> Recording:
    key = short_hash(old.key, decided_with, hop_s, channel)
    anew = old._replace(key=key, replaces=old.key, outcome="reading", hop_s=hop_s, channel=channel)
    return anew._replace(next_window=0, firm_windows=0, analysed_s=0)


def _replay(station: Station, model: Model, space: EmbeddingSpace, stored: list[Stored]) -> int:
    """Returns how many were done before any stop."""
    replay, done = Replay(station.db, station.settings, model, space), 0
    for batch in batches(stored):
        if station.threads.stopping.is_set():
            break
        replay.run(batch)
        done += len(batch)
        for tell in station.writer.listeners:
            tell()
    return done


def _hear_again(station: Station, model: Model, wanted: list[Recording]) -> list[bool]:
    """Whether each could be read, as far as it got before any stop. The encoder is loaded only if there is audio."""
    present = [(own, path) for own in wanted if (path := _file_of(own, station))]
    outcomes = deque([False] * (len(wanted) - len(present)))
    if not present or station.threads.stopping.is_set():
        return list(outcomes)
    recordings.abandon_hearings(station.db, but=(own.key for own, _ in present))

    def count(visit: FileVisit) -> None:
        outcomes.append(bool(visit.recording and visit.recording.outcome == "done"))

    scorer = Scorer(model, model.open_runtime(station.settings.device, station.settings.precision))
    with station.analysing(SimpleNamespace(scorer=scorer)) as (_, schedule):
        for own, path in present:
            begun = recordings.with_key(station.db, own.key)
            schedule.add(
                FileVisit(Folder(name=own.source, path=Path("/")), path, redo=begun or own, finished=count), ()
            )
        station.wait_until(lambda: len(outcomes) == len(wanted))
    return list(outcomes)


def _file_of(again: Recording, station: Station) -> Path | None:
    """The recording's own, else a copy of it."""
    paths = [*filter(None, [again.path]), *recordings.copies_of(station.db, again.replaces or "")]
    return next((path for own in paths if (path := Path(os.fsdecode(own))).is_file()), None)


def _changes(before: Counter[str], after: Counter[str]) -> dict[str, str]:
    """Totals, and the classes whose counts changed most."""
    changed = [name for name in sorted({*before, *after} - {UNKNOWN}) if before[name] != after[name]]
    changed.sort(key=lambda name: -abs(after[name] - before[name]))
    shown = [f"{name} {before[name]} -> {after[name]}" for name in changed[:_CHANGES_SHOWN]]
    shown += [f"and {len(changed) - _CHANGES_SHOWN} more"] * (len(changed) > _CHANGES_SHOWN)
    return {
        "detections": " -> ".join(str(counts.total() - counts[UNKNOWN]) for counts in (before, after)),
        "unknowns": f"{before[UNKNOWN]} -> {after[UNKNOWN]}",
        "changed": ", ".join(shown) or "no class's count",
    }
