"""A microphone or stream, for ever: windows at wall-clock times, with every lost second accounted for."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from bioprof_daemon.config.settings import Microphone, Stream, zone
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.monitoring.source_states import STATES, SourceStates
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.records import Gap, Item, Recording, RecordingState, Slice, short_hash
from bioprof_daemon.sources import timestamps
from bioprof_daemon.sources.capture import Block, capture, silence_limit_s
from bioprof_daemon.sources.inbox import Inbox
from bioprof_model.audio.recording import check_limits
from bioprof_model.audio.windows import Window, cut_by_time
from bioprof_model.errors import BioprofError
from bioprof_model.support.arrays import Floats

_TOLERANCE_S = 0.25
"""How far times may be from the wall clock, and the smallest loss that can be told from jitter unless it is flagged."""
_STEADY_S, _MAX_BURST_S = 1, 120
_RECORDING_S = 3600
_RETRY_S = (0.5, 5)
_FLAT, _CLIPPED, _CLIPPED_SHARE = 1e-4, 0.999, 0.001


class Clock:
    """When a connection's first sample was, by the monotonic clock.

    Each block gives an upper bound: its arrival less all the audio so far. The least of the recent bounds is free of
    jitter. It creeps when the device's crystal runs fast or slow, and jumps when audio is lost.
    """

    def __init__(self, horizon_s: float) -> None:
        self._horizon_s, self._frames = horizon_s, 0
        self._bounds: deque[tuple[float, float]] = deque()
        self.after_loss = False
        self.is_steady = False
        """Whether audio has come no faster than it sounds for a while, so that `origin` is known."""
        self._leap = (math.inf, 0.0)
        """The origin after it last leapt back, and when that was."""

    def tick(self, block: Block) -> Floats:
        self._frames += len(block.samples)
        bound = block.end - self._frames / block.rate
        while self._bounds and self._bounds[-1][1] >= bound:
            self._bounds.pop()
        self._bounds.append((block.end, bound))
        while self._bounds[0][0] < block.end - self._horizon_s:
            self._bounds.popleft()
        self.after_loss |= block.after_loss
        if bound < self._leap[0] - _TOLERANCE_S:
            self._leap = bound, block.end
        self.is_steady = block.end - self._leap[1] >= _STEADY_S
        return block.samples

    def skip(self, frames: int, rate: int) -> None:
        """Leave out the connection's first frames."""
        self._frames -= frames
        self._bounds = deque((end, bound + frames / rate) for end, bound in self._bounds)

    @property
    def origin(self) -> float:
        return self._bounds[0][1]


def _without_repeats(blocks: Iterator[Floats], clock: Clock, rate: int, heard_until: float) -> Iterator[Floats]:
    """A server such as Icecast begins each connection with its last seconds, in a burst. Those may have been heard."""
    held, frames = [], 0
    for block in blocks:
        held.append(block)
        frames += len(block)
        if clock.is_steady or frames > _MAX_BURST_S * rate:
            break
    repeated = min(frames, max(0, math.ceil((heard_until - clock.origin) * rate)))
    clock.skip(repeated, rate)
    return chain([np.concatenate(held)[repeated:]] * (repeated < frames), blocks)


def signal_state(audio: Floats) -> str:
    if np.ptp(audio) < _FLAT:
        return "flat"
    return "clipping" if np.count_nonzero(np.abs(audio) >= _CLIPPED) > _CLIPPED_SHARE * audio.size else "ok"


class Live:
    def __init__(
        self,
        source: Microphone | Stream,
        hop_s: float,
        inbox: Inbox,
        threads: Threads,
        metrics: Metrics,
        states: SourceStates,
        stored_until: float = 0,
    ) -> None:
        """`stored_until` is the time at which an earlier run's audio of this source ends."""
        self._source, self._hop_s, self._inbox = source, hop_s, inbox
        self._threads, self._metrics, self._states = threads, metrics, states
        self._recording: Recording | None = None
        self._first: tuple[int, float] = (0, 0)
        """The number and offset, within the connection, of the recording's first window."""
        self._accounted = time.monotonic()
        """Audio up to this time has been passed on or counted as lost."""
        self._heard_until = min(stored_until - _wall(0), self._accounted)
        """Audio up to this time has been passed on."""
        self._gap: Gap | None = None
        self._unsent: deque[Gap] = deque(maxlen=1000)

    def run(self) -> None:
        pause_s = _RETRY_S[0]
        while not self._threads.stopping.is_set():
            began = time.monotonic()
            try:
                self.listen(lambda: capture(self._source, self._threads.stopping))
            except BioprofError as error:
                self._states.set(self._source.name, "gone", str(error))
                self._lose(time.monotonic(), "gone")
                self._send()
            pause_s = _RETRY_S[0] if time.monotonic() - began > 60 else min(2 * pause_s, _RETRY_S[1])
            self._threads.stopping.wait(pause_s)

    def listen(self, connect: Callable[[], Iterator[Block]]) -> None:
        """One connection. What was heard before it broke is analysed to the last sample."""
        blocks, clock, broken = connect(), Clock(silence_limit_s(self._source) + 1), []
        if (first := next(blocks, None)) is None:
            return
        check_limits(first.rate, first.samples.shape[1])

        def arriving() -> Iterator[Floats]:
            try:
                for block in chain([first], blocks):
                    yield clock.tick(block)
                    self._metrics.last_audio.labels(self._source.name).set_to_current_time()
            except BioprofError as error:
                broken.append(error)

        self._states.set(self._source.name, "ok")
        self._recording, origin = None, None
        samples = _without_repeats(arriving(), clock, first.rate, self._heard_until)
        for windows in cut_by_time(samples, first.rate, self._hop_s, self._source.channel):
            start = clock.origin + windows[0].offset_s
            if origin is None:
                self._end_gap(start)
            elif clock.origin - origin > (0.02 if clock.after_loss else _TOLERANCE_S):
                self._lose(self._accounted + clock.origin - origin, "overrun")
                clock.after_loss = False
            origin = clock.origin
            self._pass_on(windows, start)
        if broken:
            raise broken[0]

    def _pass_on(self, windows: list[Window], start: float) -> None:
        window, items = windows[0], list[Item]()
        if not window.partial:
            states = {own.channel: signal_state(own.audio) for own in windows}
            state = min(states.values(), key=("flat", "clipping", "ok").index)
            channels = [str(channel) for channel in states if states[channel] == state]
            only = f"channel {', '.join(channels)} only: {STATES[state]}" if len(channels) < len(states) else ""
            self._states.set(self._source.name, state, only)
        recording, wall = self._recording, _wall(start)
        offset_s = window.offset_s - self._first[1]
        if not recording or offset_s >= _RECORDING_S or abs(recording.start + offset_s - wall) > _TOLERANCE_S:
            recording, self._first = self._begin(wall, window.rate), (window.index, window.offset_s)
            items.append(RecordingState(recording))
        index, offset_s = window.index - self._first[0], window.offset_s - self._first[1]
        items.append(Slice(recording, [replace(w, index=index, offset_s=offset_s) for w in windows], fresh=True))
        self._send()
        if self._inbox.offer(*items):
            self._recording, self._gap = recording, None
            self._accounted = self._heard_until = start + window.duration_s
        else:
            self._lose(start + window.duration_s, "overload")

    def _begin(self, start: float, rate: int) -> Recording:
        name, channel = self._source.name, str(self._source.channel)
        began = timestamps.in_zone(start, zone(self._source.timezone), "clock")
        return Recording(
            short_hash(name, start), name, name, *began, self._hop_s, channel, "live", rate=rate, recorder_from="source"
        )

    def _end_gap(self, start: float) -> None:
        """A connection's audio begins at `start`. What a server had kept may reach back into the gap before it."""
        if self._gap and start < self._accounted:
            self._unsent.append(replace(self._gap, end=max(self._gap.start, _wall(start))))
        self._accounted = min(self._accounted, start) if self._gap else start
        self._lose(start, "gone")

    def _lose(self, until: float, reason: str) -> None:
        if until <= self._accounted:
            return
        self._metrics.dropped.labels(self._source.name, reason).inc(until - self._accounted)
        if self._gap and self._gap.reason == reason:
            if self._unsent and self._unsent[-1] is self._gap:
                self._unsent.pop()
            self._gap = replace(self._gap, end=_wall(until))
        else:
            self._gap = Gap(self._source.name, _wall(self._accounted), _wall(until), reason)
        self._unsent.append(self._gap)
        self._accounted, self._recording = until, None

    def _send(self) -> None:
        while self._unsent and self._inbox.offer(self._unsent[0]):
            self._unsent.popleft()


def _wall(monotonic: float) -> float:
    return monotonic + time.time() - time.monotonic()
