"""Cutting audio into windows.

A window depends on its own samples alone: each is resampled by itself. So a recording gives the same windows
whether it is read in one go, resumed half way or followed as it grows.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal, TypeAlias

import numpy as np
import soxr

from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, WINDOW_SAMPLES
from bioprof_model.errors import AudioError, UsageError
from bioprof_model.support.arrays import Floats, Samples, Tensor, namespace

Channel: TypeAlias = Literal["mix", "each"] | int
"""Average the channels, take each by itself, or take one, counted from 1."""

MIN_TAIL_S = 0.05
"""A shorter remainder is codec padding or a recorder's overrun, less than a third of an encoder patch."""
_PCM_STEP = np.float32(1 / 32768)
_FADE_SAMPLES = SAMPLE_RATE // 50


@dataclass(frozen=True)
class Window:
    audio: Samples
    """Mono, at `rate`. Shorter than 8 s only if its whole recording is."""
    rate: int
    index: int = 0
    offset_s: float = 0
    duration_s: float = WINDOW_S
    channel: int = 0
    """From 1, or 0 for the mix."""

    @property
    def partial(self) -> bool:
        return self.duration_s < WINDOW_S

    @property
    def lead_s(self) -> float:
        """How much of the audio lies before `offset_s`. A tail takes that along, to sound like any other window."""
        return max(0, len(self.audio) / self.rate - self.duration_s)

    def at_32_khz(self) -> Floats:
        """The audio at 32 kHz, without the recorder's constant offset."""
        audio = as_floats(self.audio)
        audio = audio - audio.mean()
        return audio if self.rate == SAMPLE_RATE else soxr.resample(audio, self.rate, SAMPLE_RATE)[:WINDOW_SAMPLES]


def as_floats(samples: Tensor) -> Tensor:
    """Both libraries make float32 of int16 times this."""
    return samples * _PCM_STEP if samples.dtype == namespace(samples).int16 else samples


def parse_channel(value: object) -> Channel:
    match str(value).strip().lower():
        case "mix" | "each" as word:
            return word
        case number if number.isdecimal() and int(number) >= 1:
            return int(number)
    raise ValueError('use "mix", "each", or a channel\'s number from 1')


def fill(audio: Floats, loop_s: float = WINDOW_S) -> Floats:
    """Make a whole window of audio at 32 kHz by looping its last `loop_s`. Cross-fades keep the joins from clicking."""
    if len(audio) >= WINDOW_SAMPLES:
        return audio
    first = max(0, len(audio) - round(loop_s * SAMPLE_RATE))
    fade = min(_FADE_SAMPLES, len(audio) // 4)
    angle = np.linspace(0, np.pi / 2, fade, dtype=np.float32)
    end = len(audio) - fade
    join = audio[end:] * np.cos(angle) + audio[first : first + fade] * np.sin(angle)
    cycle = np.concatenate([join, audio[first + fade : end]])
    return np.concatenate([audio[:end], np.resize(cycle, WINDOW_SAMPLES - end)])


def cut(blocks: Iterable[Samples], rate: int, *, hop_s: float = WINDOW_S, channel: Channel = "mix") -> Iterator[Window]:
    """Cut [frames, channels] blocks into windows. What the whole ones leave unheard comes last, as a partial one."""
    return chain.from_iterable(cut_by_time(blocks, rate, hop_s, channel))


def cut_by_time(
    blocks: Iterable[Samples], rate: int, hop_s: float, channel: Channel, first: int = 0
) -> Iterator[list[Window]]:
    """As `cut`, with each time's channels together, from window number `first`.

    The blocks must begin at frame `resume_frame(first, rate, hop_s)`.
    """
    if not 1 <= hop_s <= WINDOW_S:
        raise UsageError(f"the hop must be from 1 to {WINDOW_S} s, so that no audio goes unheard")
    size, hop = WINDOW_S * rate, round(hop_s * rate)
    index, end, numbers = first, resume_frame(first, rate, hop_s), [0]
    held: deque[tuple[int, Samples]] = deque()  # each block's first frame, and its [tracks, frames]

    def windows(start: int, stop: int) -> list[Window]:
        parts = [
            tracks[:, max(0, start - at) : stop - at] for at, tracks in held if start - tracks.shape[1] < at < stop
        ]
        place = index, index * hop / rate, (stop - index * hop) / rate
        whole = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        return [Window(audio, rate, *place, number) for number, audio in zip(numbers, whole, strict=True)]

    for block in blocks:
        numbers, tracks = _tracks(block, channel)
        held.append((end, tracks))
        end += len(block)
        while end >= index * hop + size:
            yield windows(index * hop, index * hop + size)
            index += 1
            while len(held) > 1 and held[1][0] <= resume_frame(index, rate, hop_s):
                held.popleft()
    heard_to = (index - 1) * hop + size if index else 0
    if end - heard_to >= MIN_TAIL_S * rate:
        yield windows(max(0, end - size), end)


def resume_frame(index: int, rate: int, hop_s: float) -> int:
    """The first frame that window number `index` may need."""
    return max(0, index * round(hop_s * rate) - WINDOW_S * rate)


def _tracks(block: Samples, channel: Channel) -> tuple[list[int], Samples]:
    """The channel numbers to analyse, and their samples as [tracks, frames]."""
    count = block.shape[1]
    if channel == "each":
        return list(range(1, count + 1)), np.ascontiguousarray(block.T)
    if channel == "mix":
        return [0], block.T if count == 1 else (block @ np.full(count, 1 / count, np.float32))[None]
    if channel > count:
        raise AudioError(f"channel {channel} was asked for, but the audio has {count}; change `channel`", "unsupported")
    return [channel], np.ascontiguousarray(block[:, channel - 1])[None]
