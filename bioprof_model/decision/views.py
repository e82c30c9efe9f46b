"""Where in its window each view lies, and whether anything calls in it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bioprof_model.audio import WINDOW_S, profile
from bioprof_model.audio.salience import CALLING, SIGNAL, STEP_S, STEPS
from bioprof_model.encoders import Encoder
from bioprof_model.heard import HeardWindows
from bioprof_model.support.arrays import Bools, Floats

_ENOUGH_S = 1.5
_STEP_STARTS_S = STEP_S * np.arange(STEPS)


class Claim(NamedTuple):
    """A class that is heard in some of a window's views."""

    label: str
    scientific_name: str | None
    knownness: float
    threshold: float
    views: Bools
    explains_calls: bool = True
    """Rain or an engine doesn't account for a call that stands out from it."""


class Views:
    """Arrays by window, view and half-second step.

    A recording's tail is heard with the audio before it, which an earlier window has reported. Only what lies in the
    tail counts for it. A recording under 8 s is looped, so its later views lie where they begin in the loop.
    """

    def __init__(self, heard: HeardWindows, encoder: Encoder) -> None:
        records, spans = heard.records, np.array(encoder.views_s, float)
        lead, duration = records["lead_s"].astype(float).round(4)[:, None], records["duration_s"][:, None]
        length, width = np.minimum(lead + duration, WINDOW_S), spans[:, 1] - spans[:, 0]
        looped = np.minimum(length, encoder.loop_s)
        starts = np.where(spans[:, 0] < length, spans[:, 0], length - looped + (spans[:, 0] - length) % looped)
        starts = np.where(length - starts < STEP_S / 2, length - looped, starts)
        is_all = (length - starts < width / 2) | (length <= width)  # it runs over the loop's join, and far on
        ends = np.where(is_all, length, np.minimum(length, starts + width))
        starts = np.where(is_all, length - looped, starts)

        salience = records["salience"].astype(np.float32)
        is_new = np.minimum(lead, WINDOW_S - STEP_S / 2) <= _STEP_STARTS_S + STEP_S / 2  # mostly in the tail, or last
        self.is_tail: Bools = lead[:, 0] > 0
        self.calls: Bools = (salience > CALLING) & is_new
        """[windows, steps]"""
        self.steps: Bools = (starts[..., None] < _STEP_STARTS_S + STEP_S) & (ends[..., None] > _STEP_STARTS_S)
        """[windows, views, steps]: which steps each view hears."""
        self.excess: Floats = ((salience - CALLING) * self.calls)[:, None] * self.steps
        self.calling: Bools = (self.calls[:, None] & self.steps).any(2)
        self.starts_s, self.ends_s = (np.clip(edge - lead, 0, duration) for edge in (starts, ends))
        """[windows, views], from the window's offset."""
        self.is_silent_tail: Bools = self.is_tail & ~((salience > SIGNAL) & is_new).any(1)
        is_long = (self.ends_s - self.starts_s >= _ENOUGH_S) & ~self.is_silent_tail[:, None]
        self.own: Bools = ~self.is_tail[:, None] | self.calling | is_long
        """Whether the view has enough of this window's audio to speak for it."""
        peak_is_new = is_new[np.arange(len(records)), salience.argmax(1)]
        self.is_loud: Bools = profile.is_loud(records["profile"]) & peak_is_new
        self.stands_out: Bools = self.calls.any(1) | self.is_loud

    @cached_property
    def salience(self) -> Floats:
        """[windows, views]: by how much the clearest call in each stands out."""
        return self.excess.max(2)

    @cached_property
    def sounding(self) -> Bools:
        """[windows, views]: where a window's sound is, if it has one. With no call, that is all over."""
        own = self.own | ~self.own.any(1, keepdims=True)
        return np.where(self.calling.any(1, keepdims=True), self.calling, own)

    def left_over(self, explained: Bools, rows: Any = slice(None)) -> Bools:
        """The views of these windows that hold a call which lies outside all the `explained` views."""
        steps = self.steps[rows]
        left = self.calls[rows] & ~(steps & explained[..., None]).any(-2)
        return (steps & left[..., None, :]).any(-1)
