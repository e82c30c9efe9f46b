"""sites.csv: where and when each recorder was deployed."""

import csv
import hashlib
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import TypeVar

from bioprof_daemon.config.settings import Settings, zone
from bioprof_daemon.records import Recording
from bioprof_model.errors import UsageError
from bioprof_model.species.expected import Place, parse_place

Value = TypeVar("Value")

_MAX_BYTES = 1 << 20
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 (a recorder's clock has no zone)
_HEADINGS = {
    "site": ("site", "site name", "name", "site id"),
    "folder": ("folder", "directory", "path"),
    "serial": ("serial", "serial number", "recorder", "device"),
    "match": ("match", "matches"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "long", "lng"),
    "timezone": ("timezone", "time zone", "tz", "zone"),
    "clock_error_s": ("clock error s", "clock error"),
    "start": ("start", "from", "start date", "deployed"),
    "end": ("end", "to", "until", "end date", "retrieved"),
}


@dataclass(frozen=True)
class Deployment:
    site: str
    folder: str
    serial: str
    either: str
    """A folder or a serial."""
    place: Place | None
    timezone: str | None
    clock_error_s: float
    start: float
    """This and `end` are on the recorder's clock, as if that were UTC."""
    end: float
    line: int

    def fits(self, recorder: str, folders: str, name: str) -> bool:
        """All three are in lower case, and `folders` has a slash at each end."""

        def is_serial(serial: str) -> bool:
            return serial == recorder or (name.startswith(serial) and name[len(serial) :][:1] in "_-. $")

        is_either = not self.either or is_serial(self.either) or f"/{self.either}/" in folders
        return (
            is_either
            and (not self.serial or is_serial(self.serial))
            and f"/{self.folder}/".replace("//", "/") in folders
        )


@dataclass(frozen=True, eq=False)
class Sites:
    deployments: tuple[Deployment, ...] = ()
    file: Path | None = None
    id: str = ""

    @cached_property
    def places(self) -> list[Place]:
        return [own.place for own in self.deployments if own.place]

    def of(self, recording: Recording) -> tuple[Deployment | None, bool]:
        """The deployment that it belongs to, and whether it is of a listed recorder, within its dates or not."""
        if not self.deployments:
            return None, False
        path = PurePosixPath(_plain(recording.file or ""))
        prefix = re.split(r"\d{8}\D?\d{4}", path.name)[0]
        fitting = self._fitting(_plain(recording.recorder), f"/{_plain(recording.source)}/{path.parent}/", prefix)
        shown = recording.as_written
        return next((own for own in fitting if own.start <= shown - own.clock_error_s < own.end), None), bool(fitting)

    @cached_property
    def _fitting(self) -> Callable[[str, str, str], list[Deployment]]:
        """The most particular first: one with a serial, then the one whose folder lies deepest."""

        @lru_cache(4096)
        def fitting(recorder: str, folders: str, name: str) -> list[Deployment]:
            found = (own for own in self.deployments if own.fits(recorder, folders, name))
            return sorted(found, key=lambda own: (not own.serial, -folders.rfind(f"/{own.folder or own.either}/")))

        return fitting


def current_sites(settings: Settings) -> Sites:
    """The same object for as long as the file stays as it is."""
    if not (file := settings.sites or next((path for path in settings.site_files if path.is_file()), None)):
        return _NONE
    try:
        stat = file.stat()
        if stat.st_size > _MAX_BYTES:
            raise UsageError(f"{file} is larger than 1 MB; is it the list of sites?")
        return _read(file, stat.st_ctime_ns, stat.st_size)
    except OSError as error:
        raise UsageError(f"{file} can't be read ({error.strerror}); check `sites`") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from error


_NONE = Sites()


@lru_cache(4)
def _read(file: Path, *_version: int) -> Sites:
    text = file.read_text("utf-8-sig").replace("\u200b", "")
    # A line break within a quoted cell moves to the end of its row, so that rows keep their numbers.
    text = re.sub(
        r'(?m)^(?:[^"\n]|(?<![^,;\t\n])"(?:[^"]|"")*+")+$',
        lambda row: row[0].replace("\n", " ") + "\n" * row[0].count("\n"),
        text,
    )
    lines = [
        (n, line)
        for n, line in enumerate(text.split("\n"), 1)
        if line.strip(',;\t "') and not line.startswith(("#", "sep=", "```"))
    ]
    if not lines:
        return Sites(file=file)
    if "\0" in text:
        raise UsageError(f"{file} is not UTF-8 text; save it as CSV UTF-8")
    first = next((place for place, (_, line) in enumerate(lines) if len(set(_roles(line)) - {None}) > 1), 0)
    separator, roles = max(",;\t", key=lines[first][1].count), _roles(lines[first][1])
    if "site" not in roles or (repeated := [role for role in roles if role and roles.count(role) > 1]):
        problem = f"has two columns for `{repeated[0]}`" if "site" in roles else "has no column `site`"
        raise UsageError(
            f"{file} {problem}; its first line should be like {','.join(own for own in _HEADINGS if own != 'match')}"
        )
    deployments = []
    for number, line in lines[first + 1 :]:
        cells = [
            " ".join(cell.split()) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
        if any(cells[len(roles) :]):
            raise UsageError(f"{file} line {number} has more cells than the first; put quotes around text with a comma")
        if line.strip() != lines[first][1].strip():
            deployments.append(
                _deployment(file, number, {role: cell for role, cell in zip(roles, cells, strict=False) if role})
            )
    by_match: dict[tuple[str, ...], list[Deployment]] = {}
    for own in deployments:
        by_match.setdefault((own.folder, own.serial, own.either), []).append(own)
    for one, other in (pair for group in by_match.values() for pair in combinations(group, 2)):
        if one.start < other.end and other.start < one.end and vars(one) | {"line": 0} != vars(other) | {"line": 0}:
            raise UsageError(
                f"{file} lines {one.line} and {other.line} match the same recordings; give each its own dates"
            )
    return Sites(tuple(deployments), file, hashlib.sha256(repr(deployments).encode()).hexdigest()[:16])


def _roles(header: str) -> list[str | None]:
    words = (" ".join(re.findall(r"[^\W_]+", cell.lower())) for cell in header.split(max(",;\t", key=header.count)))
    return [next((role for role, headings in _HEADINGS.items() if own in headings), None) for own in words]


def _deployment(file: Path, line: int, cells: dict[str, str]) -> Deployment:
    def read(role: str, parse: Callable[[str], Value], default: Value, example: str) -> Value:
        try:
            return parse(text) if (text := cells.get(role, "").replace("\u2212", "-")) not in ("", "NA") else default
        except (ValueError, OverflowError):
            raise UsageError(f"{file} line {line}: '{text}' is no {role}; write it like {example}") from None

    if not (site := unicodedata.normalize("NFC", cells.get("site", ""))):
        raise UsageError(f"{file} line {line} has no site; name it")
    folder, serial, either = (
        _plain(cells.get(role, "")).strip("/").removeprefix("./") for role in ("folder", "serial", "match")
    )
    degrees = [cells.get(role, "").replace(",", ".") for role in ("latitude", "longitude")]
    degrees = [f"{float(own):f}" if re.fullmatch(r"-?\d(\.\d+)?[Ee][+-]?0?\d", own) else own for own in degrees]
    cells["place"] = ", ".join(degrees) * bool(set(degrees) - {"", "NA"})
    start = read("start", lambda text: _moment(text, 0), -1e18, "2025-05-03 or 2025-05-03 18:00")
    end = read("end", lambda text: _moment(text, 1), 1e18, "2025-05-03 or 2025-05-03 18:00")
    if end <= start:
        raise UsageError(f"{file} line {line} ends before it starts; correct its dates")
    return Deployment(
        site,
        folder,
        serial,
        either if folder or serial or either else _plain(site),
        read("place", parse_place, None, "42.48 and -76.45, in degrees"),
        read("timezone", lambda text: zone(text) and text, None, "Europe/Berlin or UTC-5"),  # type: ignore[arg-type]
        read("clock_error_s", _seconds, 0.0, "90 or -3600, in seconds"),
        start,
        end,
        line,
    )


def _moment(text: str, days: int) -> float:
    """A bare date is moved on by `days`, so that an end includes its day."""
    for spelling in ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y"):  # with slashes, the month might be first
        with suppress(ValueError):
            text = datetime.strptime(text, spelling).date().isoformat()  # noqa: DTZ007 (a recorder's clock has no zone)
    moment = datetime.fromisoformat(re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", text)).replace(tzinfo=None)
    return (moment + timedelta(days * (len(text) <= 10)) - _EPOCH).total_seconds()


def _seconds(text: str) -> float:
    if re.search(r",\d{3}$", text) or not abs(seconds := float(text.replace(",", "."))) < 4e9:
        raise ValueError(text)
    return seconds


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/").casefold()
