"""One run of the trainer, from folders to a bundle and its reports."""

import logging
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bioprof_model.bundle import ARRAYS, MANIFEST, Bundle
from bioprof_model.encoders import open_encoder
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.examples import Examples
from bioprof_model.files import replacing
from bioprof_model.training import extras, published
from bioprof_model.training.ablations import write_ablations
from bioprof_model.training.assemble import assemble, with_outliers
from bioprof_model.training.clip import Clip, as_seen_by, as_test
from bioprof_model.training.comparison import compare
from bioprof_model.training.corpus import read_site
from bioprof_model.training.decided import decided, decided_held_out
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.evaluation import summarise, tested_folder
from bioprof_model.training.fit import Fit, check_enough, fit_paper, fit_robust, paper_shortfall
from bioprof_model.training.precision import activation_ranges
from bioprof_model.training.report_page import write_page
from bioprof_model.training.reports import write_reports
from bioprof_model.training.results import Results

log = logging.getLogger(__name__)

_ROBUST_BESIDE_PAPER = "robust, without altered copies"


@dataclass(frozen=True)
class _Trained:
    """Both methods are fitted, if the data allows, so that the report can compare them."""

    source: list[Clip]
    classes: list[str]
    splits: NDArray[np.str_]
    """Each clip's, as published."""
    plain: Examples
    examples: Examples
    """Those, and then any altered copies and made-up outliers."""
    fits: dict[str, Fit]


def train(options: Namespace) -> None:
    out, scenario = options.out.resolve(), published.SCENARIOS.get(options.scenario)
    _check_destination(out, options)
    source = scenario.read_source(options.data_root) if scenario else read_site(options.data)
    target = scenario.read_target(options.data_root) if scenario else []
    embedder = Embedder(open_encoder(options.encoder or "birdmae"), options.device, options.reproduce)
    trained = _fit(source if options.reproduce else _distinct(source, embedder), embedder, options)
    target = as_seen_by(trained.classes, target)
    test = embedder.embed(target, "embedding the target site") if target else None
    bundle = None if options.reproduce else _bundle(trained, embedder, options)
    held_out, tested = _results(trained, bundle, target, test, embedder, options.method)
    with replacing(out) as draft:
        if bundle:
            validation = {name: round(value, 4) for name, value in _own(held_out).metrics.items()}
            replace(bundle, training=bundle.training | {"validation": validation}).write(draft)
        _report(draft / "reports", trained, held_out, tested, target, test, embedder.encoder.spec, options)
    summarise(tested or held_out, "on the target site" if test else "on held-out clips")
    print(f"Report: {out / 'reports' / 'report.html'}" + ("" if options.reproduce else f"\nBundle: {out}"))


def _fit(source: list[Clip], embedder: Embedder, options: Namespace) -> _Trained:
    classes, splits = sorted({clip.label for clip in source if clip.known}), published.split(source, options.seed)
    if (shortfall := paper_shortfall(splits)) and (options.method == "paper" or options.ablations):
        raise BioprofError(shortfall)
    examples = plain = embedder.embed(source)
    check_enough(plain, classes)
    # Beside the paper's method the robust one goes without altered copies, which would take most of the run.
    if options.method == "robust":
        examples = Examples.join([plain, extras.altered_copies(embedder, source, plain)])
    examples = with_outliers(examples, embedder)
    fits = {"robust": fit_robust(examples, classes, options.seed)}
    if not shortfall:
        fits["paper"] = fit_paper(plain, classes, splits[plain.clips], options.seed)
    return _Trained(source, classes, splits, plain, examples, fits)


def _bundle(trained: _Trained, embedder: Embedder, options: Namespace) -> Bundle:
    training = {"method": options.method, "seed": options.seed, "scenario": options.scenario}
    training["clips"] = dict(Counter(clip.label for clip in trained.source))
    fit, ranges = trained.fits[options.method], activation_ranges(embedder, trained.source)
    return assemble(fit, trained.classes, trained.source, trained.plain, embedder, ranges, training)


def _results(
    trained: _Trained, bundle: Bundle | None, target: list[Clip], test: Examples | None, embedder: Embedder, method: str
) -> tuple[dict[str, Results], dict[str, Results]]:
    """On held-out clips, and on the target site if there is one: by title, with the bundle's own method first."""
    classes, examples, source = trained.classes, trained.examples, trained.source
    held_out: dict[str, Results] = {}
    tested: dict[str, Results] = {}
    for name, fit in sorted(trained.fits.items(), key=lambda entry: entry[0] != method):
        own, on_target = (
            Results.held_out(fit, classes, examples, source),
            test and Results.of(fit.rule, classes, test, target),
        )
        if bundle and name == method:
            held_out |= own.by_method(name, decided_held_out(bundle, fit, examples, source, embedder))
            tested |= on_target.by_method(name, decided(bundle, test, target, embedder)) if test and on_target else {}
        else:
            title = _ROBUST_BESIDE_PAPER if name == "robust" else name
            held_out[title] = own
            tested |= {title: on_target} if on_target else {}
    return held_out, tested


def _own(methods: dict[str, Results]) -> Results:
    return next(iter(methods.values()))


def _report(
    folder: Path,
    trained: _Trained,
    held_out: dict[str, Results],
    tested: dict[str, Results],
    target: list[Clip],
    test: Examples | None,
    encoder: str,
    options: Namespace,
) -> None:
    method, source, classes, fits = options.method, trained.source, trained.classes, trained.fits
    results, splits = tested or held_out, trained.splits.tolist()
    used = ["train_known" if clip.known else "oe" for clip in source] if method == "robust" else splits
    manifest = [*zip(source, used, strict=True), *as_test(target)]
    write_reports(folder, fits[method].rule, manifest, _own(held_out), tested.get(method))
    facts = _facts(options, encoder, classes, source, len(_own(results).names))
    write_page(folder / "report.html", facts, results, held_out.get("robust") or held_out[_ROBUST_BESIDE_PAPER], source)
    if options.ablations:
        plain, paper = trained.plain, fits["paper"]
        judged = test or plain[paper.rows]
        write_ablations(folder, paper, plain, classes, trained.splits[plain.clips], judged, options.seed)
    if scenario := published.SCENARIOS.get(options.scenario):
        counts = Counter([*splits, *(split for _, split in as_test(target))])
        compare(folder / "published_comparison.csv", scenario, counts, tested.get("paper"), options.reproduce)


def _check_destination(out: Path, options: Namespace) -> None:
    present = [path.name for path in out.iterdir() if not path.name.startswith(".")] if out.exists() else []
    if foreign := [name for name in present if name not in (MANIFEST, ARRAYS, "reports")]:
        raise UsageError(f"{out} holds {foreign[0]}, which is no part of a bundle; give --out a folder of its own")
    if MANIFEST in present and options.reproduce:
        raise UsageError(f"{out} holds a bundle, and --reproduce writes none; give --out another folder")
    if present and not options.force:
        raise UsageError(f"{out} holds an earlier result; pass --force to replace it, or give --out another folder")


def _distinct(clips: list[Clip], embedder: Embedder) -> list[Clip]:
    """Without repeats, which would sit on both sides of a split."""
    first: dict[str, Clip] = {}
    for clip in clips:
        other = first.setdefault(embedder.key(clip), clip)
        if other.label != clip.label:
            labels = f"'{other.label}' and '{clip.label}'"
            raise BioprofError(f"{other} and {clip} are the same audio under two labels, {labels}; remove one")
    if len(first) < len(clips):
        log.warning("%d clips repeat another, and are used once", len(clips) - len(first))
    return list(first.values())


def _facts(options: Namespace, encoder: str, classes: list[str], clips: list[Clip], scored: int) -> dict[str, str]:
    if options.scenario:
        basis = f"on {scored} windows of another site ({tested_folder(options)}), which took no part in training"
    else:
        basis = (
            "on clips held out while training. They also set the threshold, so expect less at a new site. The paper's "
            "method holds out few clips, from recordings that it trains on, which flatters it"
        )
    if all(clip.known for clip in clips):
        basis += ". There were no unknown clips, so known classes or made-up calls stood in for them"
    recordings = len({clip.recording for clip in clips})
    return {
        "Method": f"{options.method}, seed {options.seed}",
        "Encoder": encoder,
        "Trained on": f"{len(clips)} clips from {recordings} recordings; {len(classes)} known classes",
        "Results": basis,
    }
