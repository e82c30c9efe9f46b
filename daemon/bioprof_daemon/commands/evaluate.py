"""bioprof evaluate."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from bioprof_daemon.analysis.model_choice import as_served, base_bundle, current_model, expected_in, model_with
from bioprof_daemon.config.settings import Settings, zone
from bioprof_daemon.process.terminal import harmless
from bioprof_daemon.records import Recording
from bioprof_daemon.sources.timestamps import start_of
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.opening import existing
from bioprof_model.audio.decode import open_audio
from bioprof_model.errors import AudioError, BioprofError, UsageError
from bioprof_model.model import Model
from bioprof_model.species.expected import Expected
from bioprof_model.training.data.corpus import read_corpus
from bioprof_model.training.evaluation import evaluate, write_evaluation


def run(settings: Settings, options: Namespace) -> None:
    if not (folder := options.folder or options.data):
        raise UsageError("say which folder holds the annotated recordings: bioprof evaluate FOLDER")
    if not 0 < options.wanted_precision <= 1:
        raise UsageError("--wanted-precision must lie between 0 and 1, such as 0.9")
    corpus = read_corpus(folder, options.examples_only)
    print(*map(harmless, corpus.account()), sep="\n", file=sys.stderr)
    settings, model = _model(settings, options)

    def expected(path: Path) -> Expected | None:
        if not model.ranges:
            return None
        try:
            with open_audio(path) as audio:
                start = start_of(audio.chunks, path.name, zone(settings.timezone), path.stat().st_mtime, 0)
        except AudioError as error:
            raise BioprofError(f"{path} can't be read ({error}); replace or remove it") from error
        return expected_in(Recording("", folder.name, "", *start), model, settings)

    scores, strangers = evaluate(corpus, model, expected, settings.device, options.wanted_precision, options.per_file)
    out = options.out or settings.state_dir / "evaluation"
    write_evaluation(out, scores, model, folder, corpus, "file" if options.per_file else "window of 8 s")
    if options.json:
        print(json.dumps(scores.as_json() | {"not_in_the_model": strangers}, indent=1))
        return
    lines = [*scores.table(), *scores.summary(f"on {scores.hours:.2f} hours"), *scores.warnings()]
    lines += [f"The model has no class for: {', '.join(strangers)}."] * bool(strangers)
    print(*map(harmless, lines), f"Report: {out / 'report.html'}", sep="\n")


def _model(settings: Settings, options: Namespace) -> tuple[Settings, Model]:
    """The one that the flags name, or else the one that the station serves."""
    is_named = options.bundle or options.at or options.species
    if is_named or not Database(settings.state_dir).path.exists():
        return settings, model_with(base_bundle(settings)[0], settings)
    with existing(settings.state_dir) as db:
        return (settings := as_served(settings, db)), current_model(settings, db)
