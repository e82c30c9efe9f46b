"""The command lines of bioprof-daemon and bioprof. Imports wait until a command needs them, to keep --help quick."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bioprof_model.errors import UsageError, exit_status

if TYPE_CHECKING:
    from bioprof_daemon.config.settings import Settings

# The flags that are settings. Each defaults to None, which leaves the setting to the environment or the file.
_FLAGS: dict[str, dict[str, Any]] = {
    "watch": {"action": "append", "metavar": "DIR", "help": "a folder of recordings; may be repeated"},
    "mic": {"action": "append", "nargs": "?", "const": "", "metavar": "NAME", "help": "a microphone; may be repeated"},
    "stream": {"action": "append", "metavar": "URL", "help": "an RTSP or HTTP stream; may be repeated"},
    "at": {"metavar": "LAT,LON", "help": "name species with BirdNET, as expected at this place; such as 42.48,-76.45"},
    "sites": {
        "metavar": "FILE",
        "help": "where each recorder was (default: sites.csv in the state or a watched folder)",
    },
    "species": {"metavar": "FILE", "help": "name the species in this list, in place of those expected at a place"},
    "language": {"metavar": "CODE", "help": "of species' names, such as de (default: this machine's, else English)"},
    "min_score": {"metavar": "S", "help": "from 0 to 1 (default: 0.25 for species, and a bundle's own threshold)"},
    "thresholds": {
        "action": "append",
        "metavar": "NAME=S",
        "help": "the same for one class or species; may be repeated",
    },
    "bundle": {"metavar": "DIR", "help": "or none (default: <state>/bundle if any; else, without --at, the starter)"},
    "encoder": {"metavar": "E", "help": "where the encoder is, as KIND:PATH; onnx:FOLDER for another model"},
    "device": {"choices": ("auto", "cpu", "cuda")},
    "precision": {"choices": ("auto", "float32"), "help": "auto: the fastest that agrees with float32"},
    "hop_s": {"metavar": "S", "help": "seconds from one window to the next, 1 to 8 (default 8)"},
    "channel": {"metavar": "C", "help": "mix (default), each, or a number from 1"},
    "time_pattern": {"metavar": "CODES", "help": "how names spell their time, such as %%d%%m%%y_%%H%%M%%S"},
    "timezone": {"metavar": "ZONE", "help": "for times that have no offset, such as Europe/Berlin or UTC-5"},
    "host": {"metavar": "ADDRESS", "help": "to listen on (default 127.0.0.1)"},
    "metrics_port": {"metavar": "PORT", "help": "for /metrics, /healthz and the review page (default 9750)"},
    "state_dir": {"metavar": "DIR", "help": "where the store, clips and trained bundle are"},
}
_ALIASES = {"metrics_port": ["--port"], "hop_s": ["--hop"], "min_score": ["--threshold"]}
_FORMATS = (
    "csv",
    "parquet",
    "raven",
    "audacity",
    "birdnet",
    "birdnet-csv",
    "effort",
    "history",
    "species",
    "darwin-core",
    "clips",
)
_MODEL = ("bundle", "encoder", "device")


def _add_settings(parser: argparse.ArgumentParser, *names: str) -> Callable[..., object]:
    for name in dict.fromkeys([*names, "state_dir"]):
        parser.add_argument(f"--{name.replace('_', '-')}", *_ALIASES.get(name, []), **_FLAGS[name])
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: ./settings.toml, else /etc/bioprof/'s")
    return parser.add_argument


def _settings(options: argparse.Namespace) -> "Settings":
    from bioprof_daemon.config.settings import Settings
    from bioprof_daemon.process import logs
    from bioprof_model.support.config import load

    logs.configure()
    flags = {name: value for name in _FLAGS if (value := getattr(options, name, None)) is not None}
    settings = load(Settings, options.config, flags)
    if (folder := getattr(options, "else_watch", None)) and not settings.sources:
        folder.mkdir(exist_ok=True)
        return load(Settings, options.config, flags | {"watch": [str(folder)]})
    return settings


def _text(argument: str) -> str:
    from bioprof_model.support.files import printable

    return printable(argument)


def _parse(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> argparse.Namespace:
    """argparse would take the -27.2,151.3 of a southern place for a flag, and a space after the comma for its end."""
    joined: list[str] = []
    for word in sys.argv[1:] if arguments is None else arguments:
        last = joined[-1] if joined else ""
        if re.match(r"[-+\u2212]?\d", word) and (last == "--at" or re.fullmatch(r"--at=[^, ]+,?", last)):
            joined[-1] += f"={word}" if last == "--at" else f" {word}"
        else:
            joined.append(word)
    return parser.parse_args(joined)


def _daemon(options: argparse.Namespace) -> int | None:
    if options.ray and not options.once:
        raise UsageError("--ray analyses an archive; add --once")
    if options.once and (options.mic or options.stream):
        raise UsageError("--once analyses folders; leave out --mic and --stream")
    if not options.once:
        from bioprof_daemon.commands.daemon import run_daemon

        run_daemon(_settings(options))
        return 0
    from bioprof_daemon.commands.once import run_on_cluster, run_once

    return run_on_cluster(_settings(options), options.ray) if options.ray else run_once(_settings(options))


def daemon_main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "bioprof-daemon", description="Report known and unknown sounds as they are recorded."
    )
    add = _add_settings(parser, *_FLAGS)
    add("--once", action="store_true", help="analyse what is in the folders now, and exit")
    add("--ray", metavar="ADDRESS", help="with --once: share the work among a Ray cluster's workers")
    add("--else-watch", type=Path, help=argparse.SUPPRESS)  # run.sh's folder, for when no source is set
    options = _parse(parser, arguments)
    _exit(exit_status(parser.prog, lambda: _daemon(options)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bioprof", description="Look after a BioPROF station and its results.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, target: str, summary: str, *settings: str) -> Callable[..., object]:
        own = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        own.set_defaults(target=target)
        return _add_settings(own, *settings)

    command("check", "check:run", "test the settings, bundle, device and sources", *_FLAGS)

    add = command("status", "status:run", "show sources, backlog, failed files and the latest events")
    add("--count", type=int, default=10, metavar="N", help="entries in each list (default 10)")
    add("--json", action="store_true")

    def selecting(add: Callable[..., object]) -> None:
        add("--from", "--since", dest="since", metavar="TIME", help="ISO 8601, inclusive")
        add("--to", "--until", dest="until", metavar="TIME", help="ISO 8601, exclusive")
        for name in ("label", "site", "source", "recorder"):
            add(f"--{name}", action="append", default=[], type=_text, metavar="NAME", help="may be repeated")
        add("--min-score", dest="least_score", type=float, default=0, metavar="S", help="leave out weaker detections")
        add("--confirmed", action="store_true", help="only what a person has confirmed or named")

    add = command("export", "export:run", "write events, effort, survey tables or labelled clips", "timezone", "sites")
    add("--format", choices=_FORMATS, help="default: csv")
    add("--out", "-o", type=Path, metavar="PATH", help="a file, or a folder for several tables (default: print)")
    add("--effort", action="store_true", help="seconds analysed and gaps per recorder and hour, in place of events")
    add("--bouts", action="store_true", help="merge adjacent windows of one label")
    add("--occasion-days", type=int, default=1, metavar="N", help="the length of a history's occasions (default 1)")
    selecting(add)
    add("--bundle", dest="by_bundle", metavar="ID", help="the results of this bundle, in place of the current ones")

    add = command("report", "export:report", "write a survey's results as one HTML file", "timezone", "sites")
    add("--out", "-o", type=Path, default=Path("report.html"), metavar="FILE", help="default: %(default)s")
    selecting(add)

    summary = "decide stored recordings again, with another bundle, threshold, place or species list"
    deciding = (
        "at",
        "species",
        "language",
        "min_score",
        "thresholds",
        *_MODEL,
        "precision",
        "hop_s",
        "channel",
        "timezone",
        "sites",
    )
    add = command("reanalyse", "reanalyse:run", summary, *deciding)
    add("--source", action="append", default=[], type=_text, metavar="NAME", help="may be repeated")

    summary = "measure precision and recall on annotated recordings"
    add = command("evaluate", "evaluate:run", summary, *deciding[:5], *_MODEL, "timezone")
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="recordings with their tables, as for bioprof-train")
    add("--data", type=Path, help=argparse.SUPPRESS)
    add("--wanted-precision", "--precision", type=float, default=0.9, metavar="P", help="to find thresholds for (0.9)")
    add("--per-file", action="store_true", help="count a class once a file, and not once a window")
    add("--examples-only", action="store_true", help="the tables mark only examples; ignore the audio between marks")
    add("--out", "-o", type=Path, metavar="DIR", help="for the report and curves (default: <state>/evaluation)")
    add("--json", action="store_true")

    add = command("backup", "backup:run", "copy the store, labels, clips and bundles; the daemon may be running")
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="a new folder")
    add("--out", "-o", type=Path, help=argparse.SUPPRESS)

    command(
        "review", "review:review", "serve the review page without the daemon", *_MODEL, "host", "metrics_port", "sites"
    )

    add = command("teach", "review:teach", "learn the labelled clips, and serve the result", *_MODEL)
    add("--force", action="store_true", help="serve the lesson even if it clearly harms a class")
    add("--roll-back", "--rollback", action="store_true", help="go back to the bundle before the last lesson")
    return parser


def _command(options: argparse.Namespace) -> int | None:
    module, _, function = options.target.partition(":")
    run = getattr(import_module(f"bioprof_daemon.commands.{module}"), function)
    return run(lambda: _settings(options)) if options.command == "check" else run(_settings(options), options)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(_parser(), arguments)
    _exit(exit_status("bioprof", lambda: _command(options)))


def _exit(status: int) -> None:
    """All is stored by now. A normal exit would wait for any thread that is stuck in a device."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
