"""The times that file names spell, as a table of patterns."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH = f"(?i:{'|'.join(f'{name}|{name[:3]}' for name in MONTHS)})"
FUTURE_S = 26 * 3600  # more than any wrong zone explains
_HEX_NAMES_BEGAN = datetime(2016, 1, 1, tzinfo=UTC).timestamp()

_HOURS = r"[+-](?:0?\d|1[0-4])(?::?(?:00|30|45))?"
_ZONE = "|".join(
    (
        rf"(?:Z|(?:UTC|GMT|utc) ?(?:{_HOURS})?)(?![A-Za-z\d])",
        rf"(?<=[(\[]){_HOURS}(?=[)\]])",
        r"-(?:0\d|1[0-4]):?(?:00|30|45)(?!\d)",  # a shorter one could be a counter
        r"\+(?:0\d|1[0-4])(?:[-_:]?(?:00|30|45))?(?!\.?\d)",  # but not a latitude
    )
)
_CODES = {
    "Y": r"(?P<Y>(?:19|20|21)\d\d)",
    "y": r"(?P<y>\d\d)",
    "m": rf"(?P<M>[ \d]\d|{MONTH})",
    "b": rf"(?P<M>{MONTH})",
    "B": rf"(?P<M>{MONTH})",
    "d": r"(?P<D>[ \d]\d)",
    "H": r"(?P<h>\d\d|\d(?=[-:.h]\d\d))",
    "I": r"(?P<h>\d\d?)",
    "M": r"(?P<m>\d\d)",
    "S": r"(?P<s>\d\d)",
    "f": r"(?P<part>\d{1,9})",
    "p": r"(?P<half>[AaPp]\.?[Mm])",
    "z": f"(?P<zone>{_ZONE})",
}
"""As in strftime."""


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(r"(?<!\d)" + re.sub(r"%(\w)", lambda code: _CODES[code[1]], pattern.replace("~", "[-_.]?")))


# In these, ~ is a separator or none.
_THEN = r"(?:[-_$T ,]{1,3}| at |-birdnet-(?:RTSP_\d+-)?)?"
_AFTER = r"(?!\d)(?:[-_\s]?%p(?![A-Za-z\d]))?(?:[_ ]?[(\[]?%z)?"
_SECONDS = r"%H[-_:.h]?%M[-_:.m]?%S(?:(?:[_,-](?=(?:\d{3}){1,2}(?!\d))|\.|(?=\d{3}(?!\d)|\d{6}(?!\d)))%f)?s?" + _AFTER
_MINUTES = r"%H[-_:.h]?%M(?![-_:.]\d\d(?!\d))m?" + _AFTER
_SHORT = r"(?=\d{6}|(?:\d\d[-_.]){2}\d\d(?!\d))"
SOUNDTRAP = _compile(r"(?<=\d\.)%y%m%d%H%M%S(?!\d)")
_CERTAIN = (_compile("%Y~%m~%d" + _THEN + _SECONDS), SOUNDTRAP)
_DOUBTFUL = tuple(
    _compile(date + _THEN + clock)
    for date, clock in (
        ("%Y~%m~%d", _MINUTES),
        *((date, clock) for date in ("%d~%m~%Y", "%m~%d~%Y") for clock in (_SECONDS, _MINUTES)),
        *((_SHORT + date, _SECONDS) for date in ("%y~%m~%d", "%d~%m~%y", "%m~%d~%y")),
        (r"%y%m%d(?=[-_]\d{4}\D)", _MINUTES),
    )
)
"""A name may fit several of these. The likeliest comes first."""
_FOLDER_DATE = _compile(r"%Y[-_./]?%m[-_./]?%d(?!\d)")
_EXCERPT = re.compile(r"_(\d{1,7}(?:\.\d+)?)s[-_]\d+(?:\.\d+)?s\.\w+$")
"""Its start and end within the recording that it is named after, as BirdNET-Analyzer and OpenSoundscape write them."""
_COUNTER = re.compile(r"(?<!\d)00(?!\d[05](?:00)?(?!\d))\d\d(?:\d\d)?(?!\d)")


class Reading(NamedTuple):
    moment: datetime
    is_ambiguous: bool = False
    is_whole: bool = False
    """Whether it was spelt out to the second, in a way that has one meaning."""


def time_in_name(path: PurePath, mtime: float, own_pattern: str | None = None) -> Reading | None:
    """`own_pattern` has strftime's codes. The modification time settles a doubt if it agrees with one reading."""
    if (excerpt := _EXCERPT.search(path.name)) and (
        whole := time_in_name(path.with_name(path.name[: excerpt.start()] + ".x"), mtime, own_pattern)
    ):
        return whole._replace(moment=whole.moment + timedelta(seconds=float(excerpt[1])))
    name, folders = path.name, "/".join(path.parts[-5:-1])
    if own_pattern and (found := next(_readings([_own(own_pattern)], f"{folders}/{name}"), None)):
        return Reading(found[0], is_whole=True)
    if found := next(_readings(_CERTAIN, name), None):
        return Reading(found[0], is_whole=True)
    if doubtful := [own for own in _readings(_DOUBTFUL, name) if _is_likely(*own)]:
        near = [own for own in doubtful if abs(own[0].replace(tzinfo=UTC).timestamp() - mtime) < 2 * 86400]
        (moment, match), *others = near or doubtful
        is_counter = "s" not in match.groupdict() and bool(_COUNTER.match(name, match.start("h")))
        return Reading(moment, is_counter or any(other != moment for other, _ in others))
    if hexadecimal := re.fullmatch(r"(?i)([0-9a-f]{8})\.wav", name):  # early AudioMoths; 1970 after a flat battery
        seconds = int(hexadecimal[1], 16)
        if _HEX_NAMES_BEGAN < seconds < time.time() + FUTURE_S or re.match(r"0[0-3]\d*[A-F]", name):
            return Reading(datetime.fromtimestamp(seconds, UTC))
    for date in list(_FOLDER_DATE.finditer(folders))[-1:]:
        for digits in re.finditer(r"(?<![A-SU-Za-z\d])\d", name):
            text = f"{date['Y']}-{date['M']}-{date['D']}_{name[digits.start() :]}"
            if found := next(_readings([_CERTAIN[0], *_DOUBTFUL[: not digits.start()]], text), None):
                return Reading(found[0], bool(_COUNTER.match(name, digits.start())))
    return None


def before_time(stem: str) -> str:
    """What a name has before its date, or nothing if it has no date."""
    matches = (pattern.search(stem + ".") for pattern in (*_CERTAIN, *_DOUBTFUL))
    return next((stem[: match.start()] for match in matches if match), "")


def moment_of(match: re.Match[str]) -> datetime:
    """Of a match with the groups of `_CODES`. Raises ValueError for digits that are no time."""
    parts = {name: text for name, text in match.groupdict().items() if text}
    year = int(parts["Y"]) if "Y" in parts else 2000 + int(parts["y"])
    month = parts["M"].strip().lower()
    day, hour, minute, second = (int(parts.get(name, 0)) for name in "Dhms")
    if "half" in parts and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (parts["half"][0] in "Pp")
    if not 1900 <= year <= 2200 or hour > 24 or (hour == 24 and minute):
        raise ValueError(match[0])
    number = int(month) if month.isdigit() else 1 + [name[:3] for name in MONTHS].index(month[:3])
    fraction = int(parts.get("part", "").ljust(6, "0")[:6])
    return datetime(year, number, day, 0, minute, second, fraction, _zone(parts.get("zone"))) + timedelta(hours=hour)


def _zone(text: str | None) -> tzinfo | None:
    if not (offset := re.search(r"([+-])(\d\d?)\D?(\d\d)?$", text or "")):
        return UTC if text else None
    return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))


def _readings(patterns: Iterable[re.Pattern[str]], text: str) -> Iterator[tuple[datetime, re.Match[str]]]:
    for pattern in patterns:
        for match in pattern.finditer(text):
            with suppress(ValueError):
                yield moment_of(match), match


def _is_likely(moment: datetime, match: re.Match[str]) -> bool:
    """Many runs of digits would pass for a date with a two-digit year."""
    return "y" not in match.groupdict() or (
        moment.year >= 2010 and moment.replace(tzinfo=UTC).timestamp() < time.time() + FUTURE_S
    )


@cache
def _own(pattern: str) -> re.Pattern[str]:
    pieces = re.split(r"%(\w)", pattern)
    return re.compile(r"(?<!\d)" + "".join(_CODES[own] if n % 2 else re.escape(own) for n, own in enumerate(pieces)))
