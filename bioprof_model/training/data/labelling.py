"""From labelled files to labelled windows, cut as the daemon cuts them; and what is made up beside those."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bioprof_model.audio import WINDOW_S, profile, synthetic
from bioprof_model.decision import Stretch, context_after
from bioprof_model.decision.species import context_logits
from bioprof_model.decision.views import Views
from bioprof_model.errors import BioprofError
from bioprof_model.examples import ABSENT, MADE_UP, PRESENT, REJECTED, UNSAID, Labelled
from bioprof_model.heard import HeardWindows
from bioprof_model.labels import BACKGROUND
from bioprof_model.support.arrays import Bools, Floats
from bioprof_model.training.data import augment
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.corpus import LabelledFile, Mark
from bioprof_model.training.data.embedder import Embedder, Job, seeded

MAX_WINDOWS = 12_000
"""That are learnt from. Of more, a sample is."""
_MAX_COPIES, _FLOORS = 6_000, 48
_ENOUGH_S = 0.75
"""A view holds a mark if it hears this much of it, or half of a shorter one."""
_CLEAR_CALL_DB, _STRETCH_S = 25, 16


def windows_of(embedder: Embedder, files: Sequence[LabelledFile], title: str = "embedding") -> Iterator[Labelled]:
    """Every window of which something is known, some hundreds at a time."""
    keys = iter(embedder.hear([Clip(file.path, span_s=file.span_s) for file in files if not file.heard], title))
    held, count = list[Labelled](), 0
    for place, file in enumerate(files):
        key = hashlib.sha256(bytes(file.path)).hexdigest() if file.heard else next(keys)
        for part in _labelled(embedder, file, key, place):
            held.append(part)
            if (count := count + len(part)) >= 512:
                yield Labelled.join(held)
                held, count = [], 0
    yield from [Labelled.join(held)] if held else []


def sample_of(parts: Callable[[], Iterable[Labelled]], rng: np.random.Generator) -> Labelled:
    """At most `MAX_WINDOWS`, with rare labels kept whole. It reads the `parts` twice, and holds only what it keeps."""
    counts = Counter[str]()
    for part in parts():
        counts.update(_label_counts(part))
    if not counts:
        raise BioprofError("no mark lies in audio that could be read; check the times in the tables")
    return Labelled.join([thinned(part, counts, MAX_WINDOWS, rng) for part in parts()])


def thinned(windows: Labelled, counts: Counter[str] | None, limit: int, rng: np.random.Generator) -> Labelled:
    """A sample in which no label has many more windows than another. Each stands for those that were left out.

    `counts` are those of all the windows that share the `limit`, if there are more than these.
    """
    counts = counts or _label_counts(windows)
    if counts["*"] <= limit:
        return windows
    sizes = np.array([count for label, count in counts.items() if label != "*"])
    shares = np.array([max(1, len(sizes) / 3) if not label else 1 for label in counts if label != "*"])
    most = next(
        own for own in np.geomspace(limit, 1, 200) if np.minimum(sizes, own * shares).sum() <= limit or own == 1
    )
    chance = dict(zip((label for label in counts if label != "*"), most * shares / sizes.clip(min=1), strict=True))
    holds = windows.holds(windows.labels)
    chances = (holds * [chance[label] for label in windows.labels]).max(1, initial=0)
    chances = np.where(holds.any(1), chances, chance[""]).clip(max=1)
    chances[(windows.marks == REJECTED).any((1, 2))] = 1
    kept = rng.random(len(windows)) < chances
    return replace(windows[kept], weights=windows.weights[kept] / chances[kept])


def _label_counts(windows: Labelled) -> Counter[str]:
    """Windows by label; those without one under an empty name, and all of them under a star."""
    holds = windows.holds(windows.labels)
    counts = dict(zip(windows.labels, holds.sum(0).tolist(), strict=True))
    return Counter(counts | {"": int((~holds.any(1)).sum()), "*": len(windows)})


def altered_copies(
    embedder: Embedder, files: Sequence[LabelledFile], plain: Labelled, copies: int | None = None
) -> list[Labelled]:
    """Of the clips among `files`. Half are cut as short as some label's clips are, so that length says nothing."""
    labelled = np.unique(plain.files[(plain.files >= 0) & plain.holds(plain.labels).any(1)]).tolist()
    places = [place for place in labelled if files[place].is_clip]
    if not (size := int(np.isin(plain.files, places).sum())):
        return []
    copies = copies or (8 if size < 100 else min(4, max(1, _MAX_COPIES // size)))
    lengths_s, records = defaultdict(list), plain.heard.records
    for place, length_s in zip(plain.files, records["duration_s"] + records["lead_s"], strict=True):
        if place >= 0 and files[place].is_clip:
            lengths_s[files[place].marks].append(length_s)
    typical = {max(0.25, round(float(np.median(values)) * 4) / 4) for values in lengths_s.values()}
    crops = sorted(length for length in typical if length < WINDOW_S - 1)
    clips, jobs = [Clip(files[place].path) for place in places], []
    for number, key in enumerate(map(embedder.key, clips)):
        rng = seeded(key)
        count = copies if rng.random() < _MAX_COPIES / size else 0
        cuts = [float(rng.choice(crops)) if crops and (n + (copies == 1) * number) % 2 else None for n in range(count)]
        name = f"{key} vary{augment.VERSION}"
        jobs.append([Job(f"{name} {n} {cut}", partial(augment.vary, crop_s=cut)) for n, cut in enumerate(cuts)])
    embedder.run(clips, jobs, "embedding altered copies")
    rows = {place: row for row, place in enumerate(zip(plain.files.tolist(), records["index"].tolist(), strict=True))}
    parts = []
    for place, job in ((place, job) for place, own in zip(places, jobs, strict=True) for job in own):
        for heard, _ in embedder.cache.heard(job.key):
            originals = np.array([rows.get((place, index), -1) for index in heard.records["index"].tolist()])
            part, heard = plain[originals[originals >= 0]], heard[originals >= 0]
            marks = part.marks.max(1, keepdims=True).repeat(part.marks.shape[1], 1)
            part = replace(part, heard=heard, marks=marks, varied=~part.varied, weights=part.weights / 2)
            parts += [replace(part, context=context_logits(heard, None))] if len(heard) else []
    return parts


def made_up(embedder: Embedder, files: Sequence[LabelledFile], plain: Labelled, with_calls: bool) -> Labelled:
    """Background, steady sounds that aren't background, the floors of clips with clear calls, and maybe calls."""
    outlier = (Mark(MADE_UP, known=False),)
    background: tuple[Mark, ...] = ()
    sounds = [(key, background, key) for key in embedder.invent(synthetic.ambience, 24, (-65, -25))]
    sounds += [(key, background, key) for key in embedder.invent(synthetic.hum, 12, (-55, -10))]
    sounds += [(key, outlier, key) for key in embedder.invent(synthetic.drone, 12, (-40, -12))]
    sounds += [(key, outlier, key) for key in embedder.invent(synthetic.scene, 64 * with_calls, (-45, -18))]
    places, sizes = np.unique(plain.files, return_counts=True)
    is_clear = np.isin(places, plain.files[plain.heard.records["profile"][:, profile.CONTRAST] > 30])
    clear = [files[place] for place in places[is_clear & (sizes <= 2) & (places >= 0)] if files[place].is_clip]
    clear = [file for file in clear if not file.span_s]
    chosen = sorted(clear, key=lambda file: embedder.key(Clip(file.path)))[:_FLOORS]
    clips = [Clip(file.path) for file in chosen]
    jobs = [Job(f"{embedder.key(clip)} between{augment.VERSION}", augment.between_calls) for clip in clips]
    embedder.run(clips, [[job] for job in jobs], "embedding background")
    sounds += [(job.key, background, file.recording) for job, file in zip(jobs, chosen, strict=True)]
    parts = Labelled.join([
        part
        for key, marks, recording in sounds
        for part in _labelled(embedder, LabelledFile(Path(), marks, True, recording), key, -1)
    ])  # fmt: skip
    return replace(parts, varied=~parts.varied, weights=parts.weights / 2)


def _labelled(embedder: Embedder, file: LabelledFile, key: str, place: int) -> Iterator[Labelled]:
    labels = tuple(sorted({mark.label for mark in file.marks} - {""}))
    is_call = file.is_clip and any(mark.present and mark.label != BACKGROUND for mark in file.marks)
    before = None
    for heard in [file.heard] if file.heard else (own for own, _ in embedder.cache.heard(key)):
        records, count = heard.records, len(heard)
        marks = _marks(file, labels, heard, Views(heard, embedder.encoder))
        stretches = np.array([f"{key[:12]}+{number:.0f}" for number in records["offset_s"] // _STRETCH_S])
        kinds = np.zeros(count, bool), np.full(count, is_call or not file.complete)
        rest = np.full(count, file.recording), stretches, *kinds, np.ones(count), np.full(count, place)
        part = Labelled(labels, heard, context_logits(heard, before), marks, *rest)
        before = context_after(Stretch(heard, before))
        kept = (marks != UNSAID).any((1, 2)) & ~(is_call & pauses(records["profile"]))
        if kept.any():
            yield part if kept.all() else part[kept]


def pauses(profiles: Floats) -> Bools:
    """The steady windows of a clip that has a clear call in another."""
    return profile.is_steady(profiles) & (profiles[:, profile.CONTRAST] > _CLEAR_CALL_DB).any()


def _marks(file: LabelledFile, labels: tuple[str, ...], heard: HeardWindows, views: Views) -> NDArray[np.int8]:
    """Later steps overrule earlier ones: the default, then absences, slivers of marks, and marks."""
    offsets_s = heard.records["offset_s"][:, None]
    starts_s, ends_s = offsets_s + views.starts_s, offsets_s + views.ends_s
    heard_from_s = starts_s - heard.records["lead_s"][:, None]
    is_negative_only = file.is_clip and not any(mark.present or not mark.label for mark in file.marks)
    default = ABSENT if file.complete and not is_negative_only else UNSAID
    marks = np.full((*starts_s.shape, len(labels) + 1), default, np.int8)
    near = [mark for mark in file.marks if mark.start_s < ends_s.max() and mark.end_s >= heard_from_s.min()]
    steps: list[tuple[int, Bools, int | slice, int]] = []
    for mark in near:
        column = labels.index(mark.label) if mark.label else slice(None)
        shared_s = np.minimum(ends_s, mark.end_s) - np.maximum(starts_s, mark.start_s)
        holds = shared_s >= np.minimum(min(_ENOUGH_S, (mark.end_s - mark.start_s) / 2), (ends_s - starts_s) / 2)
        holds &= (ends_s > starts_s) & (views.own | (mark.end_s < math.inf))
        touches = (heard_from_s < mark.end_s) & (ends_s > mark.start_s)
        if not mark.present:
            steps.append((1, holds, column, REJECTED if mark.label else ABSENT))
        else:
            steps.append((2, touches, column, UNSAID))
            steps += [(0, holds, slice(None), ABSENT), (3, holds, column, PRESENT)] if mark.label else []
    for _, rows, column, value in sorted(steps, key=lambda step: step[0]):
        marks[rows, column] = value
    return marks
