"""Detections and effort by species, site and time. All times are the sites' own, counted as if those were UTC."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bioprof_daemon.store.blocks import REVIEWS, SAID_BY_A_PERSON, UNDATED, Block, Blocks
from bioprof_daemon.store.database import Database
from bioprof_model.errors import UsageError
from bioprof_model.labels import UNKNOWN
from bioprof_model.species.expected import Place, parse_place
from bioprof_model.support.arrays import Bools, Floats, Ints, logit, sigmoid

NOT_DEPLOYED = "(not deployed)"
"""The site of a recording that lies outside its recorder's dates in sites.csv."""
HOUR_S, DAY_S = 3600, 86400
_MAX_YEARS = 30
_LEAST_EFFORT_S = 1


@dataclass(frozen=True)
class Filter:
    """An empty list allows all. Unknown sounds count only if they are asked for by name."""

    names: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    recorders: tuple[str, ...] = ()
    since: float = -math.inf
    until: float = math.inf
    least: float = -math.inf
    """This and `most` are knownness."""
    most: float = math.inf
    reviews: tuple[str, ...] = ("unreviewed", "confirmed", "corrected", "unsure")
    deployed_only: bool = False
    with_unknown: bool = False

    def units(self, block: Block) -> Bools | None:
        """Which of a block's units it allows; None if all."""
        if not (self.sites or self.sources or self.recorders or self.deployed_only):
            return None
        lists = [(place, set(own)) for place, own in enumerate((self.sites, self.sources, self.recorders)) if own]
        is_listed = [all((unit[place] or NOT_DEPLOYED) in own for place, own in lists) for unit in block.units]
        return np.array(is_listed) & [bool(unit[0]) or not self.deployed_only for unit in block.units]


class Rows(NamedTuple):
    """Detections, with each one's place in `Survey.site_names`."""

    seq: Ints
    minute: Ints
    knownness: Floats
    review: Ints
    audible: Bools
    answered: Bools
    lot: Ints
    site: Ints


class Hours(NamedTuple):
    """Whole days, from the first with any effort or detection to the last."""

    first_day: int
    detections: Ints
    """[days, 24]"""
    effort_h: Floats


class Survey:
    def __init__(self, db: Database) -> None:
        self._events, self._recordings = Blocks(db, "events"), Blocks(db, "recordings")
        self._names, self._sites = _Numbers(), _Numbers()

    @property
    def site_names(self) -> list[str]:
        return [name or NOT_DEPLOYED for name in self._sites.values]

    def all_sites(self) -> list[str]:
        return sorted({unit[0] or NOT_DEPLOYED for block in self._recordings.current() for unit in block.units})

    def load(self) -> None:
        self._events.current()
        self._recordings.current()

    def species(self, chosen: Filter) -> list[dict[str, Any]]:
        """The commonest first. `best` is the event that was named by a person or scores highest, and can be heard."""
        parts = []
        for block, rows in self._rows(chosen):
            bounds = np.searchsorted(rows, block["starts"])
            present = np.flatnonzero(np.diff(bounds))
            firsts, minutes, review = bounds[present], block["minute"][rows], block["review"][rows]
            audible = np.flatnonzero(block["audible"][rows])
            heard = np.append(audible, len(rows))[np.searchsorted(audible, firsts)]
            can_hear = heard < bounds[present + 1]
            best = rows[np.where(can_hear, heard, firsts)]
            parts.append((
                self._names.of(block, lambda own: [name for name, _ in own.names])[present],
                np.diff(bounds)[present],
                np.add.reduceat((review == 1) | (review == 2), firsts, dtype=int),
                np.minimum.reduceat(minutes.view(np.uint32), firsts),  # which puts the undated last
                np.maximum.reduceat(minutes, firsts),
                block["knownness"][best] + 99 * can_hear,
                block["seq"][best],
            ))  # fmt: skip
        if not parts:
            return []
        names, counts, confirmed, firsts, lasts, merits, bests = map(np.concatenate, zip(*parts, strict=True))
        order, scientific, found = np.lexsort((-merits, names)), self.scientific_names(), []
        for rows in np.split(order, 1 + np.flatnonzero(np.diff(names[order]))):
            name, last = self._names.values[names[rows[0]]], int(lasts[rows].max())
            found.append({
                "name": name,
                "scientific_name": scientific.get(name),
                "detections": int(counts[rows].sum()),
                "confirmed": int(confirmed[rows].sum()),
                "first": None if last == UNDATED else clock(60 * int(firsts[rows].min())),
                "last": None if last == UNDATED else clock(60 * last),
                "best": int(bests[rows[0]]),
            })  # fmt: skip
        return sorted(found, key=lambda own: (-own["detections"], own["name"]))

    def scientific_names(self) -> dict[str, str | None]:
        """Of every name that an event has."""
        pairs = set().union(*(block.names for block in self._events.current()))
        return dict(sorted(pairs, key=lambda pair: (pair[0], pair[1] or "")))

    def events(self, chosen: Filter, order: Literal["score", "time"], skip: int, count: int) -> tuple[list[int], int]:
        """One page, the surest or the earliest first; and how many there are in all."""
        keys, numbers, bar, total, wanted = np.zeros(0), np.zeros(0, int), np.inf, 0, skip + count
        for block, rows in self._rows(chosen):
            own = -block["knownness"][rows] if order == "score" else block["minute"][rows].view(np.uint32)
            better, total = np.flatnonzero(own < bar), total + len(rows)
            keys, numbers = np.append(keys, own[better]), np.append(numbers, block["seq"][rows[better]])
            if len(keys) > 2 * wanted:
                kept = np.lexsort((numbers, keys))[:wanted]
                keys, numbers, bar = keys[kept], numbers[kept], keys[kept[-1]]
        return numbers[np.lexsort((numbers, keys))[skip:wanted]].tolist(), total

    def rows(self, chosen: Filter) -> Rows:
        parts = [
            [*(block[name][rows] for name in Rows._fields[:-1]), self._site_numbers(block)[block["unit"][rows]]]
            for block, rows in self._rows(chosen)
        ]
        empty = [np.zeros(0, kind) for kind in ("i8", "i4", "f4", "i1", "?", "?", "u4", "i4")]
        return Rows(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def hours(self, chosen: Filter) -> Hours:
        _, starts, seconds = self._spans(chosen)
        if not len(starts):
            return Hours(0, np.zeros((0, 24), int), np.zeros((0, 24)))
        first, days = _days(starts, seconds, chosen)
        counts = np.zeros(24 * days, int)
        for block, rows in self._rows(chosen):
            minutes = block["minute"][rows]
            hours = minutes[minutes != UNDATED] // 60 - 24 * first
            if len(hours):
                own = np.bincount(
                    hours.clip(0, len(counts) - 1) - (low := max(0, min(int(hours.min()), len(counts) - 1)))
                )
                counts[low : low + len(own)] += own
        effort_s = _spread(starts - first * DAY_S, seconds, HOUR_S, len(counts))
        return Hours(first, counts.reshape(-1, 24), effort_s.reshape(-1, 24) / HOUR_S)

    def by_hour_of_day(self, chosen: Filter) -> dict[str, list[int]]:
        counts = np.zeros((0, 24), int)
        for block, rows in self._rows(replace(chosen, since=max(chosen.since, 0))):
            numbers, sizes = (
                self._names.of(block, lambda own: [name for name, _ in own.names]),
                np.diff(np.searchsorted(rows, block["starts"])),
            )
            cells = np.repeat(24 * np.arange(len(numbers), dtype=np.int32), sizes) + block["minute"][rows] // 60 % 24
            counts = (
                np.pad(counts, ((0, extra), (0, 0))) if (extra := len(self._names.values) - len(counts)) else counts
            )
            np.add.at(counts, numbers, np.bincount(cells, minlength=24 * len(numbers)).reshape(-1, 24))
        order = np.argsort(-counts.sum(1), kind="stable")
        return {self._names.values[number]: counts[number].tolist() for number in order if counts[number].any()}

    def effort(self, chosen: Filter, occasion_days: int = 1) -> tuple[int, dict[str, Floats]]:
        """The first day, and each site's hours of audio with a signal in each occasion from then on."""
        sites, starts, seconds = self._spans(chosen)
        if not len(starts):
            return 0, {}
        first, days = _days(starts, seconds, chosen)
        first, days = (
            (first, days)
            if math.isinf(chosen.since)
            else (int(chosen.since // DAY_S), days + first - int(chosen.since // DAY_S))
        )
        size, count, names = occasion_days * DAY_S, math.ceil(days / occasion_days), self.site_names
        # Each site's occasions follow the last one's, so that one pass spreads them all.
        spread = _spread(starts - first * DAY_S + sites * (count * size), seconds, size, count * len(names))
        by_site = spread.reshape(-1, count) / HOUR_S
        return first, dict(sorted(((names[site], by_site[site]) for site in np.unique(sites)), key=lambda own: own[0]))

    def deployments(self, chosen: Filter) -> list[dict[str, Any]]:
        """What is known of each site's recorders, and how it came to be known."""
        totals: dict[tuple[Any, ...], list[Any]] = {}
        for block in self._recordings.current():
            unit, size, allowed = block["unit"], len(block.units), chosen.units(block)
            counted = block["seconds"] >= 0
            sums = [
                np.bincount(unit, own, size)
                for own in (counted, block["seconds"], block["failed"], ~block["dated"] & counted)
            ]
            dated = np.flatnonzero(block["dated"] & (block["seconds"] > 0))
            firsts, lasts, examples = np.full(size, np.inf), np.full(size, -np.inf), np.zeros(size, int)
            np.minimum.at(firsts, unit[dated], block["start"][dated])
            np.maximum.at(lasts, unit[dated], block["start"][dated] + block["seconds"][dated])
            examples[unit] = block["id"]
            for number, values in enumerate(np.column_stack([*sums, firsts, lasts, examples]).tolist()):
                if allowed is None or allowed[number]:
                    old = totals.setdefault(block.units[number][:-1], [0, 0, 0, 0, math.inf, -math.inf, 0, 0])
                    old[:4] = [a + b for a, b in zip(old[:4], values[:4], strict=True)]
                    old[4:] = min(old[4], values[4]), max(old[5], values[5]), values[6], block.units[number][-1]
        facts = (
            "site",
            "source",
            "recorder",
            "recorder_from",
            "listed",
            "place",
            "place_from",
            "time_source",
            "clock_error_s",
        )
        found = [
            dict(zip(facts, unit, strict=True))
            | {"site": unit[0] or NOT_DEPLOYED, "files": int(files), "hours": round(max(0, seconds) / HOUR_S, 2)}
            | {"failed": int(failed), "undated": int(undated), "example": int(example), "utc_offset_s": offset_s}
            | {"first": clock(first) if first < math.inf else None, "last": clock(last) if first < math.inf else None}
            for unit, (files, seconds, failed, undated, first, last, example, offset_s) in totals.items()
        ]
        return sorted(found, key=lambda own: (own["site"], own["recorder"], own["first"] or ""))

    def sky(self, chosen: Filter) -> tuple[Place, dict[int, int]] | None:
        """For sunrise: the place of the site with most audio, and the offset from UTC that its clock had, by day."""
        placed = [own for own in self.deployments(chosen) if own["place"]]
        if not (main := max(placed, key=lambda own: own["hours"], default=None)):
            return None
        offsets_s: dict[int, int] = {}
        for block in self._recordings.current():
            for number in (n for n, unit in enumerate(block.units) if (unit[0] or NOT_DEPLOYED) == main["site"]):
                days = np.unique(block["start"][block["unit"] == number] // DAY_S).astype(int).tolist()
                offsets_s |= dict.fromkeys(days, block.units[number][-1])
        return parse_place(main["place"]), offsets_s

    def last_moment(self) -> float | None:
        """The end of the latest recording whose clock can be believed."""
        _, starts, seconds = self._spans(Filter())
        return float((starts + np.abs(seconds)).max()) if len(starts) else None

    def _rows(self, chosen: Filter) -> Iterator[tuple[Block, Ints]]:
        names, reviews = set(chosen.names), np.isin(REVIEWS, chosen.reviews)
        is_dated = math.isfinite(chosen.since) or math.isfinite(chosen.until)
        since, until = (int(np.clip(np.ceil(own / 60), 0, 2**31 - 1)) for own in (chosen.since, chosen.until))
        for block in self._events.current():
            if names:
                wanted = [name in names or scientific in names for name, scientific in block.names]
            else:
                wanted = [name != UNKNOWN or chosen.with_unknown for name, _ in block.names]
            if not any(wanted):
                continue
            kept = np.repeat(wanted, np.diff(block["starts"]))
            if len(said := np.flatnonzero(block["review"])):
                kept[said] &= reviews[block["review"][said]]
            if not reviews[0]:
                kept &= block["review"] > 0
            if is_dated:
                kept &= (block["minute"] >= since) & (block["minute"] < until)
            if chosen.least > -math.inf or chosen.most < math.inf:
                kept &= (block["knownness"] >= chosen.least) & (block["knownness"] <= chosen.most)
            rows = np.flatnonzero(kept)
            if (units := chosen.units(block)) is not None:
                rows = rows[units[block["unit"][rows]]]
            if len(rows):
                yield block, rows

    def _spans(self, chosen: Filter) -> tuple[Ints, Floats, Floats]:
        """The site, start and seconds of the effort within the filter's dates. Time without a signal is negative."""
        parts = [(np.zeros(0, int), np.zeros(0), np.zeros(0))]
        for block in self._recordings.current():
            units, signs = chosen.units(block), np.sign(block["seconds"])
            starts = np.maximum(block["start"], chosen.since)
            lengths = np.minimum(block["start"] + np.abs(block["seconds"]), chosen.until) - starts
            rows = np.flatnonzero(block["dated"] & (lengths > 0) & (True if units is None else units[block["unit"]]))
            parts.append((self._site_numbers(block)[block["unit"][rows]], starts[rows], (lengths * signs)[rows]))
        sites, starts, seconds = map(np.concatenate, zip(*parts, strict=True))
        return sites, starts, seconds

    def _site_numbers(self, block: Block) -> Ints:
        return self._sites.of(block, lambda own: [unit[0] for unit in own.units])


class _Numbers:
    """A number for each name, the same in every block."""

    def __init__(self) -> None:
        self._places: dict[str, int] = defaultdict(lambda: len(self._places))
        self._by_block: WeakKeyDictionary[Block, Ints] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self.values: list[str] = []

    def of(self, block: Block, names: Callable[[Block], list[str]]) -> Ints:
        with self._lock:
            if block not in self._by_block:
                self._by_block[block] = np.array([self._places[name] for name in names(block)], np.int32)
                self.values = list(self._places)
            return self._by_block[block]


def clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M")


def knownness_from(score: float) -> float:
    """Scores are shown to four digits, so this is of the lowest that shows as `score`."""
    return -math.inf if score <= 5e-5 else math.inf if score > 1 else float(logit(score - 5e-5))


def score_of(knownness: float) -> float | None:
    return None if knownness >= SAID_BY_A_PERSON else round(float(sigmoid(knownness)), 4)


def _days(starts: Floats, seconds: Floats, chosen: Filter) -> tuple[int, int]:
    """The first, and how many."""
    first, last = int(starts.min() // DAY_S), math.ceil((starts + np.abs(seconds)).max() / DAY_S)
    if last - (chosen.since // DAY_S if math.isfinite(chosen.since) else first) > 366 * _MAX_YEARS:
        raise UsageError(f"that is more than {_MAX_YEARS} years; choose narrower dates")
    return first, last - first


def _spread(starts: Floats, seconds: Floats, size: int, count: int) -> Floats:
    """The seconds that fall in each of `count` bins. A span adds all from its start, and takes off all from its end."""
    edges, signs = np.append(starts, starts + np.abs(seconds)), np.append(np.sign(seconds), -np.sign(seconds))
    bins = (edges // size).astype(int)
    within = np.bincount(bins, signs * ((bins + 1) * size - edges), count + 1)
    running = np.cumsum(np.bincount(bins, signs, count + 1))
    spread = (within + size * np.append(0, running[:-1]))[:count]
    return np.where(spread >= _LEAST_EFFORT_S, spread, 0)
