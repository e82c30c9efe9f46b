"""Accuracy on recorder audio, through the daemon at its default settings; and a replay's speed beside an analysis's.

`--data` holds sapsucker-woods/ and mediterranean/{a,b}/, each with a labels.csv, and jura/. The unit of F1 is a species
in a 5 s interval, or in a clip. An event counts for each interval that it overlaps by 1.5 s, else for its main one.
"""

import argparse
import csv
import json
import math
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import soundfile

from running import DAEMON, output, seconds

BIOPROF = (sys.executable, "-m", "bioprof_daemon.cli")
PLACES = {"sapsucker-woods": "42.48,-76.45", "mediterranean": "43.5,4.5", "jura": "46.5,6.0"}
INTERVAL_S, ENOUGH_S = 5, 1.5


def intervals(start_s, end_s):
    touched = range(int(start_s // INTERVAL_S), math.ceil(end_s / INTERVAL_S) + 1)
    overlap_s = {n: min(end_s, (n + 1) * INTERVAL_S) - max(start_s, n * INTERVAL_S) for n in touched}
    return [n for n in touched if overlap_s[n] >= ENOUGH_S] or [max(touched, key=overlap_s.get)]


def units(spans, by_clip=False):
    """(file, start, end, species) -> (file's name, interval, species)"""
    return {
        (Path(file).name, n, species)
        for file, start_s, end_s, species in spans
        for n in ([0] if by_clip else intervals(float(start_s), float(end_s)))
    }


def truth(folder, by_clip=False):
    return units((row.values() for row in csv.DictReader((folder / "labels.csv").read_text().splitlines())), by_clip)


def spans(events, kind):
    chosen = (event for event in events if event["event"] == kind and (kind == "unknown" or event["scientific_name"]))
    return [(e["file"], e["offset_s"], e["offset_s"] + e["duration_s"], e["scientific_name"]) for e in chosen]


def species_scores(folder, events, by_clip=False):
    """F1, precision and recall, in percent."""
    wanted, found = truth(folder, by_clip), units(spans(events, "detection"), by_clip)
    right = 100 * len(wanted & found)
    return 2 * right / (len(wanted) + len(found)), right / len(found), right / len(wanted)


def unknown_shares(folder, events):
    """The percentage of intervals with an unknown event: among those in which a bird was heard, and the others."""
    birds, found = ({unit[:2] for unit in own} for own in (truth(folder), units(spans(events, "unknown"))))
    lengths_s = {name: soundfile.info(folder / name).duration for name, _ in birds}
    others = {(name, n) for name, length_s in lengths_s.items() for n in range(int(length_s // INTERVAL_S))} - birds
    return 100 * len(found & birds) / len(birds), 100 * len(found & others) / len(others)


def analyse(folder, state, *flags):
    printed = output(*DAEMON, "--once", "--watch", folder, "--state-dir", state, "--config", os.devnull, *flags)
    return [json.loads(line) for line in printed.splitlines()]


def group_sizes(state):
    with closing(sqlite3.connect(state / "bioprof.sqlite")) as store:
        return [count for (count,) in store.execute("SELECT count FROM groups WHERE count ORDER BY 1 DESC")]


def main(data, work, birdnet, hours):
    def at(name):
        return "--at", PLACES[name], *birdnet

    for name in ("sapsucker-woods", "mediterranean/a", "mediterranean/b"):
        events = analyse(data / name, work / name, *at(name.partition("/")[0]))
        figures = species_scores(data / name, events, by_clip="/" in name)
        print("{}: F1 {:.1f}, precision {:.1f}, recall {:.1f}".format(name, *figures), flush=True)
    woods = data / "sapsucker-woods"
    shares = unknown_shares(woods, analyse(woods, work / "starter"))
    print("The starter's unknowns: in {:.0f}% of bird intervals, and {:.0f}% of the others".format(*shares))
    analyse(data / "jura", work / "jura", *at("jura"))
    print(
        f"jura: {sum(sizes := group_sizes(work / 'jura'))} unknowns in {len(sizes)} groups; the largest has {sizes[0]}"
    )

    (season := work / "season").mkdir()
    for number in range(6 * hours):  # dated names make each a recording of its own
        name = f"unit_202405{1 + number // 24:02}_{number % 24:02}0000.mp3"
        (season / name).symlink_to(sorted(woods.absolute().glob("*.mp3"))[number % 3])
    flags = "--state-dir", work / "replay", "--config", os.devnull
    analysis_s = seconds(*DAEMON, "--once", "--watch", season, *flags, *at("sapsucker-woods"))
    with closing(sqlite3.connect(work / "replay/bioprof.sqlite")) as store:
        ((heard_s, size),) = store.execute(
            "SELECT sum(analysed_s), page_count * page_size FROM recordings, pragma_page_count, pragma_page_size"
        )
    replay_s = seconds(*BIOPROF, "reanalyse", *flags, "--min-score", 0.2)
    print(
        f"{heard_s / 3600:.1f} hours: analysed in {analysis_s:.1f} s, replayed in {replay_s:.1f} s, with start-up: ",
        end="",
    )
    print(f"{analysis_s / replay_s:.0f}x. The store takes {size / 1e6 / heard_s * 3600:.2f} MB an hour")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--encoder", default="birdnet", help="where BirdNET is (default: fetched from its makers)")
    parser.add_argument("--hours", type=int, default=10, help="of audio to replay (%(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.data, Path(scratch), ("--encoder", options.encoder), options.hours)
