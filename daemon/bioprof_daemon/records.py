"""What flows from the sources to the store."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from bioprof_model.decision import Detection, Unknown, Verdict
from bioprof_model.support.arrays import Floats

Outcome: TypeAlias = Literal["reading", "done", "failed", "live", "lost"]
Signature: TypeAlias = tuple[int, int, int]
"""A file's size, mtime and ctime. While those stay, so does the file."""


class Recording(NamedTuple):
    """A file, or an unbroken stretch of a live source. store/schema.sql explains the fields."""

    key: str
    source: str
    recorder: str
    start: float = 0
    utc_offset_s: int = 0
    time_source: str = ""
    time_flag: str | None = None
    zone: str | None = None
    hop_s: float = 8
    channel: str = "mix"
    outcome: Outcome = "reading"
    reason: str | None = None
    failure: str | None = None
    next_window: int = 0
    firm_windows: int = 0
    analysed_s: float = 0
    duration_s: float = 0
    rate: int = 0
    path: bytes | None = None
    file: str | None = None
    found_in: str = ""
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0
    head: str = ""
    mark_bytes: int = 0
    mark: str = ""
    audio_hash: str = ""
    replaces: str | None = None
    recorder_from: str = ""
    site: str | None = None
    site_place: str | None = None
    own_place: str | None = None
    given_place: str | None = None
    clock_error_s: float = 0
    own_offset_s: int | None = None

    @property
    def clock_start(self) -> float:
        """Before its clock's error was corrected."""
        return round(self.start + self.clock_error_s, 6)

    @property
    def as_written(self) -> float:
        """What the recorder's clock showed, as if that were UTC."""
        return self.clock_start + (self.utc_offset_s if self.own_offset_s is None else self.own_offset_s)

    @property
    def signature(self) -> Signature:
        return self.size, self.mtime_ns, self.ctime_ns


@dataclass(frozen=True, slots=True)
class RecordingState:
    """A recording's state, to be stored after the slices that came before it."""

    recording: Recording
    retract: bool = False
    """Forget the events from `next_window` on: the file turned out to be unfinished."""
    receipt: int = 0
    """On a visit's last item: the number that the writer hands back once this is stored."""


@dataclass(frozen=True, slots=True)
class Copy:
    """A file that holds the audio of the recording with the key `of`, and is not analysed."""

    file: Recording
    of: str
    receipt: int = 0


class PlacedWindow(Protocol):
    """What storing needs of a window, whether its audio is here or a cluster's worker has heard it."""

    @property
    def index(self) -> int: ...
    @property
    def offset_s(self) -> float: ...
    @property
    def duration_s(self) -> float: ...
    @property
    def channel(self) -> int: ...
    def at_32_khz(self) -> Floats: ...


AnyWindow = TypeVar("AnyWindow", bound=PlacedWindow)


@dataclass(frozen=True, slots=True)
class Slice(Generic[AnyWindow]):
    """One window of a recording, once for each channel that is analysed."""

    recording: Recording
    windows: Sequence[AnyWindow]
    fresh: bool
    firm: bool = True
    """Whether the audio is certain to be final."""


@dataclass(frozen=True, slots=True)
class Gap:
    """Live audio that was lost. A later gap with the same start takes this one's place."""

    source: str
    start: float
    end: float
    reason: str


Item: TypeAlias = RecordingState | Copy | Slice[Any] | Gap


@dataclass(slots=True)
class Event:
    """A detection or an unknown, on its way to the store."""

    recording: Recording
    window: int
    channel: int
    place: int
    """Among its window's events."""
    found: Detection | Unknown
    fresh: bool = False
    group: int | None = None
    likeness: float | None = None
    """Its similarity to its group."""
    clip: str | None = None
    speech: bool = False
    """Whether its clip was withheld for holding speech."""

    @classmethod
    def all_of(cls, recording: Recording, window: int, verdict: Verdict, fresh: bool = False) -> list["Event"]:
        findings: list[Detection | Unknown] = [*verdict.detections, *verdict.unknowns]
        return [cls(recording, window, verdict.channel, place, found, fresh) for place, found in enumerate(findings)]

    @property
    def id(self) -> str:
        key = self.recording.replaces or self.recording.key
        return short_hash(key, self.window, self.channel, *[self.place] * (self.place > 0))

    @property
    def start(self) -> float:
        return self.recording.start + self.found.offset_s


class Decided(NamedTuple):
    """A window that has been decided, while its audio is still in memory."""

    recording: Recording
    window: PlacedWindow
    verdict: Verdict
    fresh: bool
    events: list[Event]


def short_hash(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


def iso(timestamp: float, utc_offset_s: int = 0) -> str:
    moment = datetime.fromtimestamp(round(timestamp, 3), timezone(timedelta(seconds=utc_offset_s)))
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")
