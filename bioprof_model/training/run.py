"""One run of the trainer, from folders to a bundle and its reports."""

import logging
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bioprof_model.bundle import ARRAYS, MANIFEST, Bundle
from bioprof_model.encoders import open_encoder
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.examples import Examples
from bioprof_model.files import printable, replacing
from bioprof_model.scorer import check_encoder
from bioprof_model.training import extras, published
from bioprof_model.training.ablations import write_ablations
from bioprof_model.training.assemble import assemble, with_outliers
from bioprof_model.training.corpus import Clip, read_site
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.fit import check_enough, fit_paper, fit_robust, paper_shortfall
from bioprof_model.training.report_page import write_page
from bioprof_model.training.reports import write_reports, write_table
from bioprof_model.training.results import Results

log = logging.getLogger(__name__)


def train(options: Namespace) -> None:
    out, scenario = options.out.resolve(), published.SCENARIOS.get(options.scenario)
    _check_destination(out, options)
    source = scenario.read_source(options.data_root) if scenario else read_site(options.data)
    target = scenario.read_target(options.data_root) if scenario else []
    embedder = Embedder(open_encoder(options.encoder or "birdmae"), options.device, options.reproduce)
    if not options.reproduce:
        source = _distinct(source, embedder)
    classes = sorted({clip.label for clip in source if clip.known})
    splits = published.split(source, options.seed)
    if (shortfall := paper_shortfall(splits)) and (options.method == "paper" or options.ablations):
        raise BioprofError(shortfall)

    plain = embedder.embed(source)
    check_enough(plain, classes)
    target = _as_seen_by(classes, target)
    test = embedder.embed(target, "embedding the target site") if target else None
    # Beside the paper's method the robust one goes without altered copies, which would take most of the run.
    is_robust = options.method == "robust"
    examples = Examples.join([plain, extras.altered_copies(embedder, source, plain)]) if is_robust else plain
    examples = with_outliers(examples, embedder)
    fits = {"robust": fit_robust(examples, classes, options.seed)}
    if not shortfall:
        fits["paper"] = fit_paper(plain, classes, splits[plain.clips], options.seed)
    fit = fits[options.method]
    held_out = {method: Results.held_out(own, classes, examples, source) for method, own in fits.items()}
    tested = {method: Results.of(own.rule, classes, test, target) for method, own in fits.items()} if test else {}
    final = (tested or held_out)[options.method]

    with replacing(out) as draft:
        if not options.reproduce:
            training = {"method": options.method, "seed": options.seed, "scenario": options.scenario}
            training["clips"] = dict(Counter(clip.label for clip in source))
            sounds, ranges = extras.gate_sounds(embedder, source, plain), extras.activation_ranges(embedder, source)
            assemble(fit, classes, sounds, embedder.encoder, ranges, training).write(draft)
        reports = draft / "reports"
        used = ["train_known" if clip.known else "oe" for clip in source] if is_robust else splits.tolist()
        manifest = [*zip(source, used, strict=True), *_as_test(target)]
        write_reports(reports, fit.rule, manifest, held_out[options.method], tested.get(options.method))
        facts = _facts(options, embedder, classes, source, len(final.names))
        write_page(
            reports / "report.html", facts, _titled(tested or held_out, options.method), held_out["robust"], source
        )
        if options.ablations:
            judged = test or plain[fits["paper"].rows]
            write_ablations(reports, fits["paper"], plain, classes, splits[plain.clips], judged, options.seed)
        if scenario:
            counts = Counter([*splits.tolist(), *(split for _, split in _as_test(target))])
            _compare(reports / "published_comparison.csv", scenario, counts, tested.get("paper"), options.reproduce)
    _summarise(final, "on the target site" if test else "on held-out clips")
    print(f"Report: {out / 'reports' / 'report.html'}" + ("" if options.reproduce else f"\nBundle: {out}"))


def evaluate(options: Namespace) -> None:
    """Score labelled clips with an existing bundle, which stays as it is, as do its training reports."""
    folder, scenario = options.bundle or options.out, published.SCENARIOS.get(options.scenario)
    bundle = Bundle.load(folder)
    clips = _as_seen_by(bundle.labels, scenario.read_target(options.data_root) if scenario else read_site(options.data))
    embedder = Embedder(open_encoder(options.encoder or bundle.encoder), options.device)
    check_encoder(bundle, embedder.encoder)
    results = Results.of(bundle.rule, bundle.labels, embedder.embed(clips), clips)
    reports = options.out / "reports"
    reports = reports / "evaluation" if (options.out / MANIFEST).exists() else reports
    write_reports(reports, bundle.rule, _as_test(clips), None, results)
    facts = {"Bundle": bundle.id, "Encoder": bundle.encoder, "Results": f"on {len(clips)} clips of {_data(options)}"}
    write_page(reports / "report.html", facts, {bundle.training["method"]: results}, None, [])
    _summarise(results, "on these clips")
    print(f"Report: {reports / 'report.html'}")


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


def _as_seen_by(classes: Sequence[str], clips: list[Clip]) -> list[Clip]:
    return [replace(clip, known=clip.label in classes) for clip in clips]


def _as_test(clips: list[Clip]) -> list[tuple[Clip, str]]:
    return [(clip, "test_known" if clip.known else "test_unknown") for clip in clips]


def _data(options: Namespace) -> str:
    return printable(options.data or options.data_root / published.SCENARIOS[options.scenario].target)


def _titled(results: dict[str, Results], method: str) -> dict[str, Results]:
    """The bundle's own method first."""
    titles = {"robust": "robust" if method == "robust" else "robust, without altered copies", "paper": "paper"}
    return {titles[name]: results[name] for name in sorted(results, key=lambda name: name != method)}


def _facts(
    options: Namespace, embedder: Embedder, classes: list[str], clips: list[Clip], scored: int
) -> dict[str, str]:
    if options.scenario:
        basis = f"on {scored} windows of another site ({_data(options)}), which took no part in training"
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
        "Encoder": embedder.encoder.spec,
        "Trained on": f"{len(clips)} clips from {recordings} recordings; {len(classes)} known classes",
        "Results": basis,
    }


def _compare(path: Path, scenario: published.Scenario, counts: Counter[str], paper: Results | None, show: bool) -> None:
    """This run's `--method paper` beside the published figures."""
    rows: list[tuple[str, float, float]] = [
        (name, counts[name], count) for name, count in zip(published.SPLITS, scenario.counts, strict=True)
    ]
    same_corpus = all(ours == theirs for _, ours, theirs in rows)
    for name, value in zip(published.METRICS, scenario.results, strict=True):
        rows.append((name, round(paper.metrics[name], 4) if paper else np.nan, value))
    write_table(path, ("measure", "this_run", "published"), rows)
    if show or same_corpus:
        print("\n".join(f"{a:<18} {b:>9} {c:>9}" for a, b, c in [("--method paper", "this run", "published"), *rows]))
    print(f"The split counts {'match' if same_corpus else 'differ from'} the paper's; see reports/{path.name}.")


def _summarise(results: Results, where: str) -> None:
    metrics = results.metrics
    print(
        f"Balanced accuracy {metrics['ACC_subset_mean']:.1%} {where}: {metrics['ACC_k']:.1%} of known sounds named, "
        f"{metrics['ACC_u_subset_mean']:.1%} of unknown ones rejected; AUROC {metrics['AUROC']:.1%}."
    )
