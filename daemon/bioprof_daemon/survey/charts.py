"""The pictures of the page and the report, as SVG."""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from html import escape

import numpy as np
from astral import Observer, sun

from bioprof_daemon.survey.survey import DAY_S, Hours, clock
from bioprof_daemon.survey.validation import Answers, Estimate
from bioprof_model.species.expected import Place
from bioprof_model.support.arrays import Floats, logit, sigmoid

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 14, 22, 24
_MAX_COLUMNS, _SHADES = 200, 8
_GREEN, _ORANGE, _GREY = "#23906f", "#d9822b", "#84918c"
_RATE = "Detections per hour of listening"

Sky = tuple[Place, dict[int, int]] | None


class _Chart:
    """Positions are shares of the plot's width and height, from its lower left."""

    def __init__(self, width: int, height: int, title: str) -> None:
        self._width, self._height, self._title = width, height, title
        self._across, self._up = width - _LEFT - _RIGHT, height - _TOP - _BOTTOM
        self._parts = [self._text(0, 12, title, "start")]

    def boxes(self, boxes: list[tuple[float, float, float, float]], colour: str, opacity: float = 1) -> None:
        """Each is its left, bottom, width and height."""
        steps = (
            f"M{self._point(x, y)}h{w * self._across:.2f}v{-h * self._up:.2f}h{-w * self._across:.2f}z"
            for x, y, w, h in boxes
        )
        self._parts.append(f'<path d="{"".join(steps)}" fill="{colour}" fill-opacity="{opacity:.2f}"/>')

    def line(self, points: list[tuple[float, float]], colour: str, width: float = 1.8, dashes: str = "none") -> None:
        """It is broken wherever a height is NaN, or jumps by half."""
        last, steps = math.nan, []
        for x, y in points:
            steps += [] if math.isnan(y) else [("L" if abs(y - last) < 0.5 else "M") + self._point(x, y)]
            last = y
        stroke = f'stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
        self._parts.append(f'<path d="{"".join(steps)}" fill="none" {stroke}/>')

    def upright(self, x: float, colour: str) -> None:
        self.line([(x, share / 4) for share in range(5)], colour, dashes="4 3")

    def dots(self, points: list[tuple[float, float]], colour: str) -> None:
        steps = "".join(f"M{self._point(x, y)}h0" for x, y in points)
        self._parts.append(
            f'<path d="{steps}" stroke="{colour}" stroke-width="7" stroke-linecap="round" opacity=".55"/>'
        )

    def svg(self, across: list[tuple[float, str]], up: list[tuple[float, str]]) -> str:
        ticks = [
            self._text(_LEFT + x * self._across, self._height - 7, text, "middle" if x < 0.95 else "end")
            for x, text in across
        ]
        ticks += [self._text(_LEFT - 5, _TOP + (1 - y) * self._up + 4, text, "end") for y, text in up]
        frame = f'<path d="M{_LEFT} {_TOP}v{self._up}h{self._across}" fill="none" stroke="{_GREY}" stroke-width=".7"/>'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self._width} {self._height}" width="{self._width}" '
            f'height="{self._height}" role="img" aria-label="{escape(self._title)}" '
            f'font-family="system-ui, sans-serif" font-size="12">{"".join(self._parts + ticks)}{frame}</svg>'
        )

    def _point(self, x: float, y: float) -> str:
        return f"{_LEFT + x * self._across:.1f} {_TOP + (1 - y) * self._up:.1f}"

    @staticmethod
    def _text(x: float, y: float, text: str, anchor: str) -> str:
        return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{_GREY}">{escape(text)}</text>'


def season(hours: Hours, sky: Sky, width: int) -> str:
    """Days across and hours up. A cell that was listened to is grey, and greener the more was detected in it."""
    step, detections, effort_h = _columns(hours)
    rates, count = _rates(detections, effort_h), len(detections)
    top = float(np.quantile(rates[rates > 0], 0.98)) if (rates > 0).any() else 1
    chart = _Chart(width, 260, f"{_RATE}; darkest is {top:,.0f}")
    shades = np.where(effort_h > 0, np.ceil(_SHADES * np.sqrt(np.nan_to_num(rates) / top)).clip(max=_SHADES), -1)
    for shade in range(_SHADES + 1):
        cells = [(day / count, hour / 24, 1 / count, 1 / 24) for day, hour in np.argwhere(shades == shade).tolist()]
        chart.boxes(cells, *((_GREEN, 0.2 + 0.8 * shade / _SHADES) if shade else (_GREY, 0.18)))
    times = [_sun(sky, hours.first_day + step * column) for column in range(count)]
    for own in zip(*times, strict=True):
        middles = [((column + 0.5) / count, hour / 24) for column, hour in enumerate(own)]
        chart.line([(0, own[0] / 24), *middles, (1, own[-1] / 24)], _ORANGE)
    return chart.svg(
        _dates(hours.first_day, step, count, width), [(hour / 24, f"{hour:02}:00") for hour in range(0, 25, 6)]
    )


def by_day(hours: Hours, _sky: Sky, width: int) -> str:
    step, detections, effort_h = _columns(hours)
    chart, up = _bars(detections.sum(1), effort_h.sum(1), width, "by day")
    return chart.svg(_dates(hours.first_day, step, len(detections), width), up)


def by_hour(hours: Hours, sky: Sky, width: int) -> str:
    chart, up = _bars(hours.detections.sum(0), hours.effort_h.sum(0), width, "by hour")
    for hour in _sun(sky, hours.first_day + len(hours.detections) // 2):
        if hour >= 0:
            chart.upright(hour / 24, _ORANGE)
    return chart.svg([(hour / 24, f"{hour:02}:00") for hour in range(0, 25, 6)], up)


def effort(first_day: int, by_site: Floats, width: int) -> str:
    """[days] of one site, as a strip: green where it listened."""
    step = math.ceil(len(by_site) / _MAX_COLUMNS)
    shares = np.add.reduceat(by_site, np.arange(0, len(by_site), step)) / step / 24
    chart = _Chart(width, 84, "Hours of listening a day")
    top = max(float(shares.max()), 1e-9)
    chart.boxes(
        [(n / len(shares), 0, 1 / len(shares), share / top) for n, share in enumerate(shares) if share], _GREEN, 0.7
    )
    return chart.svg(_dates(first_day, step, len(shares), width), [(1, f"{24 * top:.2g}")])


def validation(found: Estimate, answers: Answers, wanted: float, width: int) -> str:
    chart, scores = _Chart(width, 220, "Probability of being right, by score"), sigmoid(answers.knownness.astype(float))
    spread = np.arange(len(scores)) * 0.618 % 1 * 0.06
    chart.dots(list(zip(scores[answers.is_right], 1 - spread[answers.is_right], strict=True)), _GREEN)
    chart.dots(list(zip(scores[~answers.is_right], spread[~answers.is_right], strict=True)), _ORANGE)
    if found.curve:
        steps = np.linspace(max(0.005, scores.min()), 0.995, 80)
        chart.line(list(zip(steps, sigmoid(found.curve[0] + found.curve[1] * logit(steps)), strict=True)), _GREEN)
        chart.line([(0, wanted), (1, wanted)], _GREY, 0.8, "4 3")
    if threshold := found.threshold(wanted):
        chart.upright(threshold, _GREY)
    return chart.svg([(n / 5, f"{n / 5:g}") for n in range(6)], [(n / 2, f"{n / 2:.0%}") for n in range(3)])


def _bars(detections: np.ndarray, effort_h: Floats, width: int, title: str) -> tuple[_Chart, list[tuple[float, str]]]:
    rates, count, chart = (
        np.nan_to_num(_rates(detections, effort_h)),
        len(detections),
        _Chart(width, 170, f"{_RATE}, {title}"),
    )
    top, gap = max(float(rates.max(initial=0)), 1e-9), 0.12 / max(count, 1) * (count < 60)
    for values, colour, opacity in (
        (effort_h / max(effort_h.max(initial=0), 1e-9), _GREY, 0.18),
        (rates / top, _GREEN, 0.9),
    ):
        chart.boxes(
            [(n / count + gap / 2, 0, 1 / count - gap, value) for n, value in enumerate(values) if value],
            colour,
            opacity,
        )
    return chart, [(0, "0"), (1, f"{top:,.0f}" if top >= 10 else f"{top:.1f}")]


def _columns(hours: Hours) -> tuple[int, np.ndarray, Floats]:
    """The days to a column, and each column's detections and effort by hour."""
    step = max(1, math.ceil(len(hours.detections) / _MAX_COLUMNS))
    firsts = np.arange(0, len(hours.detections), step)
    return step, np.add.reduceat(hours.detections, firsts), np.add.reduceat(hours.effort_h, firsts)


def _rates(detections: np.ndarray, effort_h: Floats) -> Floats:
    return detections / np.where(effort_h > 0, effort_h, np.nan)


def _dates(first_day: int, step: int, count: int, width: int) -> list[tuple[float, str]]:
    every = max(1, math.ceil(count / max(2, width // 130)))
    return [
        ((column + 0.5) / count, clock((first_day + step * column) * DAY_S)[:10]) for column in range(0, count, every)
    ]


def _sun(sky: Sky, day: int) -> list[float]:
    """The hours of sunrise and sunset on the site's clock; NaN where the sun doesn't rise or set."""
    if not sky or not sky[1]:
        return []
    (place, offsets_s), date, found = sky, datetime.fromtimestamp(day * DAY_S, UTC).date(), [math.nan, math.nan]
    zone = timezone(
        timedelta(seconds=offsets_s[day if day in offsets_s else min(offsets_s, key=lambda own: abs(own - day))])
    )
    for number, event in enumerate((sun.sunrise, sun.sunset)):
        with suppress(ValueError):
            moment = event(Observer(*place), date, zone)
            found[number] = moment.hour + moment.minute / 60
    return found
