"""What a file says of itself: when and where it was recorded, and on which recorder."""

import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import PurePath
from typing import NamedTuple

from bioprof_daemon.sources.name_times import FUTURE_S, MONTH, SOUNDTRAP, Reading, before_time, moment_of, time_in_name
from bioprof_model.species.expected import parse_place
from bioprof_model.support.files import printable

METADATA = ("opensoundscape", "guano", "audiomoth", "wamd", "frontier", "bext")
ABSOLUTE = ("created", "mtime", "clock")
"""These times were never written in a zone."""
_EARLIEST = datetime(2001, 1, 1, tzinfo=UTC).timestamp()  # clocks without power restart in 1970, 1980 or 2000

_STAMP = re.compile(
    r"(?P<Y>\d{4})\D?(?P<M>\d\d)\D?(?P<D>\d\d)[T ]?(?P<h>\d\d)\D?(?P<m>\d\d)\D?(?P<s>\d\d)(?:[.,](?P<part>\d+))?"
    r"\s*\(?(?P<zone>(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?|Z|UTC|GMT)?"
)
_AUDIOMOTH = re.compile(
    r"Recorded at (?P<h>\d\d):(?P<m>\d\d):(?P<s>\d\d)(?:\.(?P<part>\d+))? (?P<D>\d\d)/(?P<M>\d\d)/(?P<Y>\d{4}) "
    r"\((?P<zone>UTC(?:[+-]\d\d?(?::\d\d)?)?)\)"
)
_OPENSOUNDSCAPE = re.compile(r'"recording_start_time": ?"' + _STAMP.pattern)
_SERIAL = re.compile(r"[0-9A-F]{16}|[A-Za-z0-9-]*[A-Za-z][A-Za-z0-9-]*\d{4,}|000\d{5}")
_CHANNEL = re.compile(r"(_+0\+1|__[01]|(?<=\d{4})_[01]|_[01](?=__))?[-_. ]*$")
"""As Song Meters write it. After a plain name, a 0 or a 1 is more likely to number the recorder."""
_DEGREES = re.compile(r"([+-]\d\d?\.\d{3,})[ _]?([+-]\d{1,3}\.\d{3,})")
_PLACES = (re.compile(r"(\S+?),?\s+(\S+)"), re.compile(r"([-\d.]+,[NS]),([-\d.]+,[EW])"), _DEGREES, _DEGREES)
"""In GUANO, in Wildlife Acoustics' own chunk, and in Frontier Labs' comments and names."""
_DATE_FOLDER = re.compile(
    "|".join(
        (
            r"\d{4}([-_.]?\d\d){0,2}",
            r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3 ]\d(\D.*)?",
            r"\d\d?[-_.]\d\d?[-_.](20)?\d\d",
            rf"[-\d_., ]*({MONTH}|(mon|tues|wednes|thurs|fri|satur|sun)day)[-\d_., ]*",
            r"(day|night|week|month)[-_ ]?\d+",
        )
    ),
    re.IGNORECASE,
)
_PLAIN_FOLDER = re.compile(r"data[-_ ]?\d?|audio|recordings|wavs?|flacs?|by_date", re.IGNORECASE)


class Start(NamedTuple):
    start: float
    utc_offset_s: int
    time_source: str
    time_flag: str | None
    zone: str | None = None
    """The zone that the time was read in, unless it gave an offset of its own."""


def start_of(
    chunks: dict[bytes, bytes],
    path: PurePath | str,
    zone: tzinfo,
    mtime: float,
    duration_s: float,
    pattern: str | None = None,
) -> Start:
    """The first time that is possible: the metadata's, the name's, or when an MP4 was created.

    A time without an offset is in `zone`. The modification time is the last resort, taken as the recording's end.
    """

    def start(source: str, reading: Reading) -> Start:
        moment = reading.moment
        found = checked(moment, source) if moment.tzinfo else as_local(moment, zone, source, mtime, duration_s)
        return found._replace(time_flag=found.time_flag or ("ambiguous" if reading.is_ambiguous else None))

    named = time_in_name(PurePath(path), mtime, pattern)
    starts = [start(*_with_name(source, moment, named, zone)) for source, moment in _in_metadata(chunks)]
    starts += [start("name", named)] if named else []
    with suppress(ValueError):
        if (created := _STAMP.match(_text(chunks.get(b"ctim", b"")))) and (
            seconds := moment_of(created).timestamp()
        ) > _EARLIEST:
            starts.append(in_zone(seconds, zone, "created"))
    if not starts:
        return in_zone(min(max(mtime - duration_s, 0), 2**33), zone, "mtime")
    return min(starts, key=lambda own: own.time_flag == "impossible")


def _with_name(source: str, moment: datetime, named: Reading | None, zone: tzinfo) -> tuple[str, Reading]:
    """A name lends its offset to metadata that has none. One that is a little later is an excerpt's, with the header of
    its parent; but whole hours may also be a name in another zone."""
    if not named or not named.is_whole or source == "opensoundscape":
        return source, Reading(moment)
    moment = moment.replace(tzinfo=moment.tzinfo or named.moment.tzinfo)
    own = named.moment.replace(tzinfo=named.moment.tzinfo or moment.tzinfo)
    later_s = (own - moment).total_seconds()
    in_other_zones = [own.replace(tzinfo=other) for other in (UTC, zone) if moment.tzinfo and not named.moment.tzinfo]
    if not 2 < later_s < 86400 or any(abs((other - moment).total_seconds()) <= 2 for other in in_other_zones):
        return source, Reading(moment)
    if not named.moment.tzinfo and later_s > 3590 and (later_s + 2) % 1800 <= 4:
        return source, Reading(moment, is_ambiguous=True)
    return "name", Reading(own)


def in_zone(timestamp: float, zone: tzinfo, source: str) -> Start:
    """A moment that is certain, as the clocks of `zone` show it."""
    return checked(datetime.fromtimestamp(timestamp, zone), source)._replace(zone=str(zone))


def as_local(naive: datetime, zone: tzinfo, source: str, mtime: float, duration_s: float) -> Start:
    moment, flag = _localise(naive, zone, mtime, duration_s)
    return checked(moment, source, flag)._replace(zone=str(zone))


def name_gives_offset(name: str) -> bool:
    return bool((named := time_in_name(PurePath(name), 0)) and named.moment.tzinfo)


def checked(moment: datetime, source: str, flag: str | None = None) -> Start:
    if not _EARLIEST <= moment.timestamp() <= time.time() + FUTURE_S:
        flag = "impossible"
    return Start(moment.timestamp(), int((moment.utcoffset() or timedelta()).total_seconds()), source, flag)


def recorder_of(chunks: dict[bytes, bytes], relative: PurePath, source: str) -> tuple[str, str]:
    """Its serial number, else the file's first folder that isn't a date or `Data`, else its name's prefix, else the
    source; and which of those it was."""
    prefix = prefix_of(relative.stem)
    folders, is_date = [], False
    for part in relative.parent.parts:
        is_date = bool(_DATE_FOLDER.fullmatch(part)) or (
            is_date and len(part) == 2 and part.isdigit()
        )  # as in 2024/05/03
        folders += [(part, "folder")] * (not is_date and not _PLAIN_FOLDER.fullmatch(part))
    is_serial = _SERIAL.fullmatch(prefix) or (prefix.isdigit() and SOUNDTRAP.search(relative.name))
    serials = (serial_of(chunks), "metadata"), (prefix if is_serial else "", "name")
    return next(
        (printable(name)[:100], how) for name, how in (*serials, *folders, (prefix, "name"), (source, "source")) if name
    )


def place_of(chunks: dict[bytes, bytes], name: str) -> str | None:
    """Where the recorder says that it was. One that has no fix writes zeros."""
    written = _guano(chunks).get("Loc Position", ""), _wamd(chunks).get(0x14, ""), _text(chunks.get(b"sloc", b"")), name
    for pattern, text in zip(_PLACES, written, strict=True):
        with suppress(ValueError):
            if (found := pattern.search(text)) and any(place := parse_place(f"{found[1]};{found[2]}".replace(",", ""))):
                return str(place)
    return None


def serial_of(chunks: dict[bytes, bytes]) -> str | None:
    audiomoth = re.search(
        r"AudioMoth ([0-9A-F]{16})", _text(chunks.get(b"IART", b"")) + _text(chunks.get(b"ICMT", b""))
    )
    return (
        _guano(chunks).get("Serial")
        or (audiomoth[1] if audiomoth else _wamd(chunks).get(2))
        or _text(chunks.get(b"suid", b""))
        or None
    )


def prefix_of(stem: str) -> str:
    """What a dated name has before its date, without a channel number, or the S that marks a start."""
    return _CHANNEL.sub("", re.sub(r"(^|_)S$", "", before_time(stem)), count=1)


def _in_metadata(chunks: dict[bytes, bytes]) -> Iterator[tuple[str, datetime]]:
    if not chunks:
        return
    comment = _text(chunks.get(b"ICMT", b""))
    matches = (
        _OPENSOUNDSCAPE.search(comment),
        _STAMP.match(_guano(chunks).get("Timestamp", "")),
        _AUDIOMOTH.search(comment),
        _STAMP.match(_wamd(chunks).get(5, "")),
        _STAMP.match(_text(chunks.get(b"strt", b""))),
        _STAMP.match(_text(chunks.get(b"bext", b"")[320:338])),
    )
    for source, match in zip(METADATA, matches, strict=True):
        with suppress(ValueError):  # digits that are no date
            if match:
                yield source, moment_of(match)


def _localise(naive: datetime, zone: tzinfo, mtime: float, duration_s: float) -> tuple[datetime, str | None]:
    """Where the clocks change, a local time happens twice or never. The modification time may tell which."""
    first, second = (naive.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() == second.timestamp():
        return first, None
    if first.timestamp() > second.timestamp():
        return first, "nonexistent"
    for expected in (mtime - duration_s, mtime):
        for moment in (first, second):
            if abs(moment.timestamp() - expected) < 600:
                return moment, None
    return first, "ambiguous"


def _guano(chunks: dict[bytes, bytes]) -> dict[str, str]:
    lines = (line.partition(":") for line in _text(chunks.get(b"guan", b"")).splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def _wamd(chunks: dict[bytes, bytes]) -> dict[int, str]:
    data, at, entries = chunks.get(b"wamd", b""), 0, {}
    while at + 6 <= len(data):
        kind, size = struct.unpack_from("<HI", data, at)
        entries[kind] = _text(data[at + 6 : at + 6 + size])
        at += 6 + size
    return entries


def _text(data: bytes) -> str:
    return data.decode(errors="replace").strip("\0 ")
