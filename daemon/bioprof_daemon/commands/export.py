"""bioprof export."""

import difflib
import io
import math
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TextIO

from bioprof_daemon.analysis.model_choice import as_served, base_bundle
from bioprof_daemon.config.settings import Settings, zone
from bioprof_daemon.config.sites import current_sites
from bioprof_daemon.exports import effort, formats
from bioprof_daemon.exports.rows import Row, bouts, exported
from bioprof_daemon.store import journal
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.opening import existing
from bioprof_daemon.store.selection import Selection, present
from bioprof_daemon.survey import tables
from bioprof_daemon.survey.survey import Filter, Survey, knownness_from
from bioprof_daemon.upkeep import catch_up
from bioprof_model.audio import SUFFIXES
from bioprof_model.errors import UsageError
from bioprof_model.labels import BACKGROUND, UNKNOWN, label_folder
from bioprof_model.support.files import replacing
from bioprof_model.support.tables import counted, write_csv

_ANNOTATIONS = {
    "raven": (formats.to_raven, "BioPROF.selections.txt"),
    "audacity": (formats.to_audacity, "BioPROF.labels.txt"),
    "birdnet": (formats.to_birdnet, "BirdNET.selection.table.txt"),
    "birdnet-csv": (formats.to_birdnet_csv, "BirdNET.results.csv"),
}
_FINDINGS = ("birdnet", "birdnet-csv", "darwin-core")
"""Formats that have no place for an unknown sound or a rejection."""


def run(settings: Settings, options: Namespace) -> None:
    with _up_to_date(settings, options.out) as db:
        _export(db, settings, options)


def report(settings: Settings, options: Namespace) -> None:
    from bioprof_daemon.survey.report import report

    with _up_to_date(settings, options.out) as db:
        _selection(db, settings, options)
        page = report(db, _filter(options))
    _write(options.out, lambda file: file.writelines([page]))
    print(f"The report is in {options.out}", file=sys.stderr)


@contextmanager
def _up_to_date(settings: Settings, out: Path | None) -> Iterator[Database]:
    with existing(settings.state_dir) as db:
        served = as_served(settings, db)
        precious = db.path, *journal.files(db), *filter(None, [current_sites(served).file])
        if out and (out.suffix.lower() in SUFFIXES or out.resolve() in map(Path.resolve, precious)):
            raise UsageError(f"{out} would take the place of a recording, the store or sites.csv; choose another name")
        catch_up(db, served)
        yield db


def _export(db: Database, settings: Settings, options: Namespace) -> None:
    out = options.out
    kind = options.format or ("parquet" if out and out.suffix.lower() == ".parquet" else "csv")
    if kind in ("parquet", "clips") and not out:
        raise UsageError(f"say where to write {kind} with --out")
    if kind == "clips":
        _export_clips(db, settings, out)
        return
    selection = _selection(db, settings, options)
    if kind in ("history", "species"):
        _export_survey(db, kind, options)
        return
    rows: Iterable[Row]
    if options.effort or kind == "effort":
        if kind in (*_ANNOTATIONS, *_FINDINGS) or options.label or options.bouts:
            raise UsageError("effort is a CSV or Parquet table of all listening; leave out --label and --bouts")
        rows, columns = effort.effort(db, selection), effort.COLUMNS
    else:
        rows, columns = map(exported, selection.events(db, kind in _ANNOTATIONS)), formats.EVENT_COLUMNS
        if kind in _FINDINGS:
            rows = (row for row in rows if row["event"] == "detection" and row["review"] != "dropped" and row["site"])
        rows = bouts(rows, kind in _ANNOTATIONS) if options.bouts else rows
    if kind == "parquet":
        with replacing(out) as draft:
            formats.to_parquet(rows, columns, draft)
    elif kind == "darwin-core":
        _write(out, lambda file: formats.to_darwin_core(rows, file))
    elif kind not in _ANNOTATIONS:
        _write(out, lambda file: formats.to_csv(rows, columns, file))
    elif out and (out.is_dir() or not out.suffix):
        _write_each(out, rows, *_ANNOTATIONS[kind])
    else:
        _write(out, lambda file: _ANNOTATIONS[kind][0](rows, file))


def _export_survey(db: Database, kind: str, options: Namespace) -> None:
    if options.bouts or options.effort or options.by_bundle:
        raise UsageError(f"--format {kind} sums up the current detections; leave out --bouts, --effort and --bundle")
    if options.occasion_days < 1:
        raise UsageError("--occasion-days must be at least 1")
    survey, chosen, out = Survey(db), _filter(options), options.out
    if kind == "species":
        summary = tables.species_summary(db, survey, chosen)
        _write(out, lambda file: write_csv(file, tables.SPECIES_COLUMNS, map(dict.values, summary)))
        return
    histories = tables.Histories(survey, chosen, options.occasion_days)
    names, is_folder = (
        options.label or [own["name"] for own in survey.species(chosen)],
        out and (out.is_dir() or not out.suffix),
    )
    if not is_folder and len(names) != 1:
        raise UsageError("a history is of one species; name it with --label, or give --out a folder for a file each")
    for name in names:
        path = out / f"{label_folder(name)}.csv" if is_folder else out
        _write(path, partial(write_csv, header=histories.header, rows=histories.rows(name)))
    if is_folder:
        print(f"{counted(len(names), 'table')} of sites by occasions are in {out}")


def _filter(options: Namespace) -> Filter:
    """A survey's dates are each site's own, so an offset is left aside."""

    def moment(text: str | None, default: float) -> float:
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() if text else default

    lists = tuple(options.label), tuple(options.site), tuple(options.source), tuple(options.recorder)
    times = moment(options.since, -math.inf), moment(options.until, math.inf)
    chosen = Filter(*lists, *times, _least(options), deployed_only=True)
    return replace(chosen, reviews=("confirmed", "corrected")) if options.confirmed else chosen


def _least(options: Namespace) -> float:
    if not 0 <= options.least_score < 1:
        raise UsageError("--min-score must lie between 0 and 1")
    return knownness_from(options.least_score)


def _export_clips(db: Database, settings: Settings, out: Path) -> None:
    """The command that it prints uses the station's encoder, and leaves the station's bundle alone."""
    from bioprof_daemon.review.labels import export_clips
    from bioprof_model.training.methods.robust import MIN_WINDOWS

    print(
        f"{export_clips(db, out)} labelled clips are in {out}. A class needs {MIN_WINDOWS}, unless the encoder has it."
    )
    served = as_served(settings, db)
    bundle, folder = base_bundle(served)[0], out.resolve()
    encoder = served.encoder or (bundle.encoder if bundle else "birdnet")
    command = ["bioprof-train", "--data", str(folder), "--encoder", encoder, "--out", f"{folder}-bundle"]
    print(f"Train on them with `{shlex.join(command)}`")


def _selection(db: Database, settings: Settings, options: Namespace) -> Selection:
    def moment(text: str | None, default: float) -> float:
        try:
            parsed = datetime.fromisoformat(text) if text else None
        except ValueError:
            raise UsageError(f"'{text}' is not a time; write it like 2025-05-03 or 2025-05-03T04:00+02:00") from None
        return parsed.replace(tzinfo=parsed.tzinfo or zone(settings.timezone)).timestamp() if parsed else default

    # A misspelt name would give an empty table, which reads as "nothing was heard".
    serving = db.fact("serving") or {}
    served = {
        *serving.get("labels", []),
        *filter(None, serving.get("scientific_names", {}).values()),
        UNKNOWN,
        BACKGROUND,
    }
    asked = {"source": options.source, "recorder": options.recorder, "label": options.label, "site": options.site}
    by_bundle = getattr(options, "by_bundle", None)
    for what, names in (asked | {"bundle": [by_bundle] if by_bundle else []}).items():
        known = sorted(present(db, what) | (served if what == "label" else set())) if names else []
        if missing := [name for name in names if name not in known]:
            close = difflib.get_close_matches(missing[0], known, 30, 0)
            raise UsageError(f"the store has no {what} '{missing[0]}'; it has: {', '.join(close)}")
    times = moment(options.since, -math.inf), moment(options.until, math.inf)
    lists = options.label, options.source, options.recorder
    return Selection(*times, *lists, by_bundle, options.site, _least(options), options.confirmed)


def _write(out: Path | None, write: Callable[[TextIO], None]) -> None:
    if out is None or out in (Path("-"), Path("/dev/stdout")):
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # a table is UTF-8 in any locale
        write(sys.stdout)
        return
    if out.exists() and not out.is_file():
        raise UsageError(f"{out} is not a plain file; give --out a file name")
    with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write(file)


def _write_each(folder: Path, rows: Iterable[Row], write: Callable[[Iterable[Row], TextIO], None], suffix: str) -> None:
    taken: set[Path] = set()
    for first, events in formats.by_recording(rows):
        path = formats.table_path(folder, first, suffix, taken)
        if path.exists():
            raise UsageError(f"{path} exists, and may have been edited; give --out a new folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", newline="") as file:
            write(events, file)
    print(f"{len(taken)} tables are in {folder}")
