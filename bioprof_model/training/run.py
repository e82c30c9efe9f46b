"""bioprof-train: from a data folder to a bundle and its reports, or to the reports of an existing bundle."""

import logging
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bioprof_model.bundle import ARRAYS, MANIFEST, Bundle
from bioprof_model.encoders import open_encoder
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.examples import Examples, Labelled
from bioprof_model.labels import BACKGROUND
from bioprof_model.model import Model
from bioprof_model.openset.rule import Rule
from bioprof_model.support.files import printable, replacing
from bioprof_model.training import assemble
from bioprof_model.training.data import labelling
from bioprof_model.training.data.clip import Clip, as_seen_by, clips_of
from bioprof_model.training.data.corpus import LabelledFile, read_corpus
from bioprof_model.training.data.embedder import Embedder
from bioprof_model.training.methods.paper import PaperFit, examples_of, fit_paper, paper_shortfall
from bioprof_model.training.methods.precision import activation_ranges
from bioprof_model.training.methods.robust import MIN_WINDOWS, gate_of, has_enough_outliers
from bioprof_model.training.reports import published
from bioprof_model.training.reports.decided import Decisions, decided, decided_held_out
from bioprof_model.training.reports.page import write_page
from bioprof_model.training.reports.published import write_ablations
from bioprof_model.training.reports.results import SERVED, Results
from bioprof_model.training.reports.scores import Scores
from bioprof_model.training.reports.tables import manifest_of_clips, manifest_of_files, write_reports, write_scores

log = logging.getLogger(__name__)


@dataclass
class _Outcome:
    """Results are by title, with the bundle's own method first."""

    bundle: Bundle | None
    manifest: list[tuple[Any, ...]]
    held_out: dict[str, Results]
    tested: dict[str, Results] = field(default_factory=dict)
    scores: Scores | None = None


class _Paper:
    """The published method on the clips of a run."""

    def __init__(self, clips: list[Clip], target: list[Clip], embedder: Embedder, seed: int) -> None:
        self.clips, self.splits, self._embedder, self._seed = clips, published.split(clips, seed), embedder, seed
        self.classes = sorted({clip.label for clip in clips if clip.known})
        self.target = as_seen_by(self.classes, target)
        self.test_splits = ["test_known" if clip.known else "test_unknown" for clip in self.target]

    @cached_property
    def _examples(self) -> tuple[Examples, Examples | None]:
        test = examples_of(self._embedder, self.target, "embedding the target site") if self.target else None
        return examples_of(self._embedder, self.clips), test

    @cached_property
    def fit(self) -> PaperFit:
        return fit_paper(self._examples[0], self.classes, self.splits[self._examples[0].clips], self._seed)

    def results(self) -> tuple[dict[str, Results], dict[str, Results]]:
        """On its validation clips, and on the target site if there is one."""
        (source, test), rule = self._examples, self.fit.rule
        held_out = Results.by_rule(rule, self.classes, source[self.fit.rows], self.clips)
        return {"paper": held_out}, {"paper": Results.by_rule(rule, self.classes, test, self.target)} if test else {}

    def write_ablations(self, folder: Path) -> None:
        source, test = self._examples
        judged = test or source[self.fit.rows]
        write_ablations(folder, self.fit, source, self.classes, self.splits[source.clips], judged, self._seed)


def train(options: Namespace) -> None:
    out, scenario = options.out.resolve(), published.SCENARIOS.get(options.scenario)
    _check_destination(out, options)
    source, account = _read(options, options.data or options.data_root / published.SCENARIOS[options.scenario].source)
    source, target = (scenario.of_source(source), _read_target(options)) if scenario else (source, [])
    model, is_paper = Model.of(open_encoder(options.encoder or "birdmae")), options.method == "paper"
    embedder = Embedder(model.encoder, options.device, options.reproduce)
    source = source if options.reproduce else _distinct(source, embedder)
    # The report compares the two methods where that takes no more of the encoder's time.
    has_paper = is_paper or options.ablations or all(file.is_clip for file in source)
    paper = _Paper(clips_of(source) if has_paper else [], clips_of(target), embedder, options.seed)
    if (shortfall := paper_shortfall(paper.splits)) and (is_paper or options.ablations):
        raise BioprofError(shortfall)
    outcome = (
        _by_paper(paper, embedder, model, options)
        if is_paper
        else _by_default(source, target, embedder, model, options)
    )
    if not is_paper and not shortfall:
        held_out, tested = paper.results()
        outcome.held_out, outcome.tested = outcome.held_out | held_out, outcome.tested | tested
    validation, results = _own(outcome.held_out), outcome.tested or outcome.held_out
    with replacing(out) as draft:
        if bundle := outcome.bundle:
            counts = Counter(mark.label for file in source for mark in file.marks if mark.present and mark.label)
            figures = {name: round(value, 4) for name, value in validation.metrics.items() if not np.isnan(value)}
            facts = {"scenario": options.scenario, "clips": dict(counts), "validation": figures}
            replace(bundle, training=bundle.training | facts).write(draft)
        folder, rule = draft / "reports", bundle.rule if bundle else paper.fit.rule
        write_reports(folder, rule, outcome.manifest, validation, _own(outcome.tested) if target else None)
        if outcome.scores:
            write_scores(folder, outcome.scores)
        described = _facts(options, embedder.encoder.spec, validation.classes, source)
        write_page(folder / "report.html", described, outcome.scores, results, validation, source, account)
        if options.ablations:
            paper.write_ablations(folder)
        if scenario:
            splits = Counter([*paper.splits.tolist(), *paper.test_splits])
            scenario.compare(
                folder / "published_comparison.csv", splits, outcome.tested.get("paper"), options.reproduce
            )
    _summarise(
        results,
        outcome.scores,
        target or source,
        "on the target site" if target else "on held-out recordings" if not is_paper else "on held-out clips",
    )
    print(f"Report: {out / 'reports' / 'report.html'}" + ("" if options.reproduce else f"\nBundle: {out}"))


def evaluate(options: Namespace) -> None:
    """Score labelled audio with an existing bundle, which stays as it is, as do its training reports."""
    bundle = Bundle.load(options.bundle or options.out)
    files = _read_target(options) if options.scenario else _read(options, options.data)[0]
    model, method = Model.of(bundle.open_encoder(options.encoder), bundle), bundle.training["method"]
    embedder = Embedder(model.encoder, options.device)
    files = assemble.respelt(files, model, bundle.labels)
    decisions = _decided(files, embedder, model)
    methods, scores = {method: Results.of(decisions, files)}, Scores.of(decisions, bundle.thresholds)
    if isinstance(bundle.rule, Rule) and method == "paper":
        clips = as_seen_by(bundle.labels, clips_of(files))
        by_rule = Results.by_rule(bundle.rule, bundle.labels, examples_of(embedder, clips), clips)
        methods = {method: by_rule, f"{method}, {SERVED}": methods[method]}
    reports = options.out / "reports"
    reports = reports / "evaluation" if (options.out / MANIFEST).exists() else reports
    write_reports(reports, bundle.rule, manifest_of_files(files, bundle.labels, True), None, _own(methods))
    write_scores(reports, scores)
    facts = {"Bundle": bundle.id, "Encoder": bundle.encoder, "Results": f"on {len(files)} files of {_tested(options)}"}
    write_page(reports / "report.html", facts, scores, methods)
    _summarise(methods, scores, files, "on these files")
    print(f"Report: {reports / 'report.html'}")


def _by_default(
    source: list[LabelledFile], target: list[LabelledFile], embedder: Embedder, model: Model, options: Namespace
) -> _Outcome:
    source = assemble.respelt(source, model, ())

    def parts() -> Iterable[Labelled]:
        return labelling.windows_of(embedder, source)

    plain = labelling.sample_of(parts, np.random.default_rng(options.seed))
    labels = sorted({mark.label for file in source for mark in file.marks if mark.known and mark.present} - {""})
    classes, rare = assemble.choose_classes(plain, labels, model)
    if rare:
        listed = ", ".join(f"'{label}' ({count})" for label, count in rare.items())
        log.warning("Set aside as unknown sounds, with fewer than %d windows: %s.", MIN_WINDOWS, listed)
    if not set(classes) - {BACKGROUND}:
        raise BioprofError(f"there is no class to learn; a class needs {MIN_WINDOWS} clips or marked windows")
    made_up = labelling.made_up(embedder, source, plain, not has_enough_outliers(plain, classes))
    windows = Labelled.join([plain, *labelling.altered_copies(embedder, source, plain), made_up])
    bundle, fit = assemble.train_detectors(windows, classes, model, options.seed)
    if known := (bundle.species >= 0).sum():
        log.info("%d of %d classes start from the encoder's own classifier.", known, len(classes))
    assemble.check_on_own_audio(bundle, windows, model)
    clips = [Clip(file.path, file.marks[0].label if file.marks else "") for file in source]
    bundle = assemble.with_precision(bundle, fit.margins, embedder, clips, activation_ranges(embedder, clips))

    decisions = decided_held_out(parts(), bundle, fit, embedder.encoder)
    scores = Scores.of(decisions, bundle.thresholds, cautious=True)
    untold = frozenset(own.label for own in scores.classes if np.isnan(own.recall))
    if np.isnan(scores.unknowns_flagged):  # too few for a figure
        decisions = decisions[decisions.present.any(1) | (decisions.outliers == "")]
    held_out = replace(Results.of(decisions, source), untold=untold, can_tell=scores.can_tell)
    outcome = _Outcome(bundle, list(manifest_of_files(source, classes, False)), {"robust": held_out}, scores=scores)
    if target := assemble.respelt(target, model, classes):
        decisions = _decided(target, embedder, replace(model, bundle=bundle))
        outcome.tested, outcome.scores = (
            {"robust": Results.of(decisions, target)},
            Scores.of(decisions, bundle.thresholds),
        )
        outcome.manifest += manifest_of_files(target, classes, True)
    return outcome


def _by_paper(paper: _Paper, embedder: Embedder, model: Model, options: Namespace) -> _Outcome:
    """Its figures are those of its rule, without a gate. The daemon's own stand beside them."""
    manifest = list(manifest_of_clips(paper.clips + paper.target, [*paper.splits.tolist(), *paper.test_splits]))
    outcome, fit = _Outcome(None, manifest, *paper.results()), paper.fit
    if options.reproduce:
        return outcome
    files = [clip.as_file() for clip in paper.clips]
    plain = labelling.sample_of(lambda: labelling.windows_of(embedder, files), np.random.default_rng(options.seed))
    gate = gate_of(Labelled.join([plain, labelling.made_up(embedder, files, plain, False)]))
    bundle = assemble.paper_bundle(fit, paper.classes, gate, model, options.seed)
    margins = replace(fit.held_out, knownness=fit.held_out.knownness - fit.rule.threshold)
    ranges = activation_ranges(embedder, paper.clips)
    outcome.bundle = assemble.with_precision(bundle, margins, embedder, paper.clips, ranges)
    validating = [file for file, split in zip(files, paper.splits, strict=True) if split.startswith("val_")]
    judged = [clip.as_file() for clip in paper.target] or validating
    decisions = _decided(judged, embedder, replace(model, bundle=bundle))
    (outcome.tested or outcome.held_out)[f"paper, {SERVED}"] = Results.of(decisions, judged)
    outcome.scores = Scores.of(decisions, bundle.thresholds, cautious=not paper.target)
    return outcome


def _decided(files: Sequence[LabelledFile], embedder: Embedder, model: Model) -> Decisions:
    assert model.bundle is not None
    return Decisions.join(decided(part, model, model.bundle.labels) for part in labelling.windows_of(embedder, files))


def _own(methods: dict[str, Results]) -> Results:
    return next(iter(methods.values()))


def _read(options: Namespace, folder: Path) -> tuple[list[LabelledFile], list[str]]:
    if options.scenario and not folder.is_dir():
        raise BioprofError(f"{folder} doesn't exist; give --data-root the folder that holds S1/ and S2/")
    corpus = read_corpus(folder, options.examples_only)
    log.info("%s", "\n".join(account := corpus.account()))
    return corpus.files, account


def _read_target(options: Namespace) -> list[LabelledFile]:
    scenario = published.SCENARIOS[options.scenario]
    return scenario.of_target(_read(options, options.data_root / scenario.target)[0])


def _tested(options: Namespace) -> str:
    return printable(options.data or options.data_root / published.SCENARIOS[options.scenario].target)


def _summarise(methods: dict[str, Results], scores: Scores | None, files: list[LabelledFile], where: str) -> None:
    """Clips are told as known against unknown, and annotated recordings as precision and recall."""
    lines, is_clips = [], all(file.is_clip for file in files) or "paper" in list(methods)[:1]
    for place, (title, results) in enumerate(methods.items()):
        if is_clips and results.can_tell and len(results.names) and (not place or title.endswith(SERVED)):
            lines.append(results.summary(f"{where}, {SERVED}" if place else where))
    if scores and not lines:
        lines += [*scores.table(), *scores.summary(where)]
    print("\n".join([*lines, *(scores.warnings() if scores else ())]))


def _check_destination(out: Path, options: Namespace) -> None:
    present = [path.name for path in out.iterdir() if not path.name.startswith(".")] if out.exists() else []
    if foreign := [name for name in present if name not in (MANIFEST, ARRAYS, "reports")]:
        raise UsageError(f"{out} holds {foreign[0]}, which is no part of a bundle; give --out a folder of its own")
    if MANIFEST in present and options.reproduce:
        raise UsageError(f"{out} holds a bundle, and --reproduce writes none; give --out another folder")
    if present and not options.force:
        raise UsageError(f"{out} holds an earlier result; pass --force to replace it, or give --out another folder")


def _distinct(files: list[LabelledFile], embedder: Embedder) -> list[LabelledFile]:
    """Without repeats, which would sit on both sides of a split. Copies that are each annotated share their marks."""
    first: dict[str, LabelledFile] = {}
    for file in files:
        other = first.setdefault(key := embedder.key(Clip(file.path)), file)
        if other.marks != file.marks and other.is_clip and file.is_clip:
            labels = f"'{other.marks[0].label}' and '{file.marks[0].label}'"
            raise BioprofError(
                f"{other.path} and {file.path} are the same audio under two labels, {labels}; remove one"
            )
        marks = tuple(dict.fromkeys(other.marks + file.marks))
        first[key] = replace(other, marks=marks, complete=other.complete or file.complete)
    if len(first) < len(files):
        log.warning("%d files repeat another, and are used once.", len(files) - len(first))
    return list(first.values())


def _facts(options: Namespace, encoder: str, classes: Sequence[str], files: list[LabelledFile]) -> dict[str, str]:
    if options.scenario:
        basis = f"on another site ({_tested(options)}), which took no part in training"
    else:
        basis = (
            "on audio that was held out while training. It also set the thresholds, so expect less at a new site. The "
            "paper's method holds out few clips, from recordings that it trains on, which flatters it"
        )
    recordings = len({file.recording for file in files})
    return {
        "Method": f"{options.method}, seed {options.seed}",
        "Encoder": encoder,
        "Trained on": f"{len(files)} files from {recordings} recordings; {len(classes)} known classes",
        "Results": basis,
    }
