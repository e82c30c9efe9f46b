"""When a recording began, and on which recorder: from its metadata, else its name, else its modification time."""

import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from bioprof_model.files import printable
from bioprof_model.species.expected import parse_place

METADATA = ("guano", "audiomoth", "wamd", "bext")
_EARLIEST = datetime(2001, 1, 1, tzinfo=UTC).timestamp()  # clocks without power restart in 1970, 1980 or 2000
_FUTURE_S = 26 * 3600  # more than any wrong zone explains
_HEX_NAMES_BEGAN = datetime(2016, 1, 1, tzinfo=UTC).timestamp()

_OFFSET = r"(?P<zone>Z|(?P<sign>[+-])(?P<zone_h>\d\d?)(?::?(?P<zone_m>\d\d))?)?"
_STAMP = re.compile(
    r"(?P<Y>\d{4})\D(?P<M>\d\d)\D(?P<D>\d\d)[T ]?"
    rf"(?P<h>\d\d)\D(?P<m>\d\d)\D(?P<s>\d\d)(?:\.(?P<part>\d+))?\s*{_OFFSET}"
)
_AUDIOMOTH = re.compile(
    r"Recorded at (?P<h>\d\d):(?P<m>\d\d):(?P<s>\d\d)(?:\.(?P<part>\d+))? (?P<D>\d\d)/(?P<M>\d\d)/(?P<Y>\d{4}) "
    r"\((?P<zone>UTC(?:(?P<sign>[+-])(?P<zone_h>\d\d?)(?::(?P<zone_m>\d\d))?)?)\)"
)
_NAME = re.compile(
    r"(?<!\d)(?P<Y>(?:19|20|21)\d\d)[-_.]?(?P<M>\d\d)[-_.]?(?P<D>\d\d)(?:[-_$T ]|-birdnet-(?:RTSP_\d+-)?)?"
    r"(?P<h>\d\d)[-_:.]?(?P<m>\d\d)[-_:.]?(?P<s>\d\d)(?:[_.]?(?P<part>\d{3}))?(?!\d)"
    r"(?:_?(?P<zone>Z(?![a-z])|(?P<sign>[+-])(?P<zone_h>0\d|1[0-4]):?(?P<zone_m>00|30|45)(?!\d)))?"
)
_SERIAL = re.compile(r"[0-9A-F]{16}|[A-Za-z0-9-]*[A-Za-z][A-Za-z0-9-]*\d{4,}")
_PLACES = (
    re.compile(r"(\S+?),?\s+(\S+)"),
    re.compile(r"([-\d.]+,[NS]),([-\d.]+,[EW])"),
    re.compile(r"([+-]\d\d?\.\d{3,})[ _]?([+-]\d{1,3}\.\d{3,})"),
)
"""In GUANO, in Wildlife Acoustics' own chunk, and in a Frontier Labs name."""
_DATE_FOLDER = re.compile(r"\d{4}([-_]?\d\d){0,2}")


class Start(NamedTuple):
    start: float
    utc_offset_s: int
    time_source: str
    time_flag: str | None
    zone: str | None = None
    """The zone that the time was read in, unless it gave an offset of its own."""


def start_of(chunks: dict[bytes, bytes], name: str, zone: tzinfo, mtime: float, duration_s: float) -> Start:
    """A time without an offset is in `zone`. The modification time is taken as the recording's end."""
    source, moment = next(_moments(chunks, name), ("mtime", None))
    if moment is None:
        return in_zone(min(max(mtime - duration_s, 0), 2**33), zone, source)
    return checked(moment, source) if moment.tzinfo else as_local(moment, zone, source, mtime, duration_s)


def in_zone(timestamp: float, zone: tzinfo, source: str) -> Start:
    """A moment that is certain, as the clocks of `zone` show it."""
    return checked(datetime.fromtimestamp(timestamp, zone), source)._replace(zone=str(zone))


def as_local(naive: datetime, zone: tzinfo, source: str, mtime: float, duration_s: float) -> Start:
    moment, flag = _localise(naive, zone, mtime, duration_s)
    return checked(moment, source, flag)._replace(zone=str(zone))


def name_gives_offset(name: str) -> bool:
    return any(moment.tzinfo for _, moment in islice(_moments({}, name), 1))


def checked(moment: datetime, source: str, flag: str | None = None) -> Start:
    if not _EARLIEST <= moment.timestamp() <= time.time() + _FUTURE_S:
        flag = "impossible"
    return Start(moment.timestamp(), int((moment.utcoffset() or timedelta()).total_seconds()), source, flag)


def recorder_of(chunks: dict[bytes, bytes], relative: PurePath, source: str) -> tuple[str, str]:
    """Its serial number, else the file's first folder that isn't a date, else its name's prefix, else the source; and
    which of those it was."""
    prefix = prefix_of(relative.stem)
    folders = [(part, "folder") for part in relative.parent.parts if not _DATE_FOLDER.fullmatch(part)]
    serials = (serial_of(chunks), "metadata"), (_SERIAL.fullmatch(prefix) and prefix, "name")
    return next(
        (printable(name)[:100], how) for name, how in (*serials, *folders, (prefix, "name"), (source, "source")) if name
    )


def place_of(chunks: dict[bytes, bytes], name: str) -> str | None:
    """Where the recorder says that it was. One that has no fix writes zeros."""
    written = _guano(chunks).get("Loc Position", ""), _wamd(chunks).get(0x14, ""), name
    for pattern, text in zip(_PLACES, written, strict=True):
        with suppress(ValueError):
            if (found := pattern.search(text)) and any(place := parse_place(f"{found[1]};{found[2]}".replace(",", ""))):
                return str(place)
    return None


def serial_of(chunks: dict[bytes, bytes]) -> str | None:
    audiomoth = re.search(
        r"AudioMoth ([0-9A-F]{16})", _text(chunks.get(b"IART", b"")) + _text(chunks.get(b"ICMT", b""))
    )
    return _guano(chunks).get("Serial") or (audiomoth[1] if audiomoth else _wamd(chunks).get(2))


def prefix_of(stem: str) -> str:
    """What a dated name has before its date, without any channel numbers."""
    dated = _NAME.search(stem)
    return re.sub(r"(_+(0\+1|[01]))?[-_ ]*$", "", stem[: dated.start()]) if dated else ""


def _moments(chunks: dict[bytes, bytes], name: str) -> Iterator[tuple[str, datetime]]:
    matches = (
        ("guano", _STAMP.match(_guano(chunks).get("Timestamp", ""))),
        ("audiomoth", _AUDIOMOTH.search(_text(chunks.get(b"ICMT", b"")))),
        ("wamd", _STAMP.match(_wamd(chunks).get(5, ""))),
        ("bext", _STAMP.match(_text(chunks.get(b"bext", b"")[320:338]))),
        *(("name", match) for match in _NAME.finditer(name)),
    )
    for source, match in matches:
        with suppress(ValueError):  # digits that are no date
            if match:
                yield source, _moment(match)
    if (hexadecimal := re.fullmatch(r"([0-9A-Fa-f]{8})\.wav", name, re.IGNORECASE)) and (
        _HEX_NAMES_BEGAN < (seconds := int(hexadecimal[1], 16)) < time.time() + _FUTURE_S
    ):
        yield "name", datetime.fromtimestamp(seconds, UTC)


def _moment(match: re.Match[str]) -> datetime:
    offset = timedelta(hours=int(match["zone_h"] or 0), minutes=int(match["zone_m"] or 0))
    zone = timezone(-offset if match["sign"] == "-" else offset) if match["zone"] else None
    year, month, day, hour, minute, second = (int(match[part]) for part in "YMDhms")
    if not 1900 <= year <= 2200:
        raise ValueError(year)
    return datetime(year, month, day, hour, minute, second, int((match["part"] or "").ljust(6, "0")[:6]), zone)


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
