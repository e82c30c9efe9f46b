"""How the product behaves when things are large. Each part is a subcommand; see docs/measurements.md."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
import zlib
from pathlib import Path

import numpy as np
import psutil
import soundfile

from bioprof_daemon.records import Recording, RecordingState
from bioprof_daemon.sources.identity import signature
from bioprof_daemon.store import blocks, opening
from bioprof_daemon.store import recordings as recording_table
from bioprof_daemon.store.database import Database, insert_rows
from bioprof_daemon.store.spaces import EmbeddingSpace, insert_sketches
from bioprof_model import Bundle, Scorer
from bioprof_model.audio import SAMPLE_RATE, profile
from bioprof_model.audio.windows import Window
from bioprof_model.scorer import hear
from bioprof_model.training.data.embedder import EmbeddingCache
from inputs import made_up_clip, recordings
from running import TRAIN, daemon, metric

CLIPS = [made_up_clip(species, 0) for species in range(12)]


def new_store(folder):
    folder.mkdir()
    opening.prepare(db := Database(folder))
    return db


def growth(work, bundle, size):
    """Time and peak memory for `size` and ten times `size` windows, as one file and as a file each."""
    for kind in ("one long WAV", "8 s WAVs"):
        for count in (size, 10 * size):
            recordings(folder := work / f"{kind} {count}", kind, CLIPS, count)
            with daemon("--watch", folder, "--once", "--bundle", bundle, until="serving") as (process, _):
                began, usage = time.perf_counter(), os.wait4(process.pid, 0)[2]
            print(f"{kind}, {count} windows: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB")


def restart(work, bundle, size):
    """Start-up and idling with `size` files already done."""
    db = new_store(work / "state")
    with db.transaction() as connection:
        for number in range(size):
            (path := work / f"audio/unit{number // 1000}/{number}.wav").parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            place = {"path": bytes(path), "file": str(path), "found_in": "audio"}
            place |= zip(("size", "mtime_ns", "ctime_ns"), signature(path.stat()), strict=True)
            recording_table.save(
                connection, RecordingState(Recording(str(number), "audio", "unit", outcome="done", **place))
            )
    with daemon("--watch", work / "audio", "--bundle", bundle, until="serving", state=db.state_dir) as (process, _):
        began = time.perf_counter()
        url = next(line for line in process.stderr if '"ready"' in line).split('"metrics": "')[1].partition('"')[0]
        print(f"ready {time.perf_counter() - began:.2f} s after loading the model")
        soundfile.write(work / "audio/new.wav", CLIPS[0], SAMPLE_RATE)
        while not metric(url, "bioprof_windows_total"):
            time.sleep(0.1)
        print(f"a new file is analysed {time.perf_counter() - began:.1f} s after loading the model")
        own = psutil.Process(process.pid)
        print(f"idle for 3 minutes: {own.cpu_percent(180):.2f}% of a core, {own.memory_info().rss / 1e6:.0f} MB")


def page(work, bundle, size):
    """Answer times with `size` events of 150 species from 100 recorders, a hundredth of them unknown; and the rate of
    analysis with and without a reader. The last 400,000 can be searched."""
    db, scorer, rng = new_store(work / "state"), Scorer.load(bundle), np.random.default_rng(0)
    (sample,) = hear(scorer.runtime, [Window(clip, SAMPLE_RATE) for clip in CLIPS[:4]])
    space, season, count = EmbeddingSpace.of(db, scorer.model, sample.layout), 1.7e9, size // 20

    def start(recording):
        return season + recording // 100 * 180 * 86400 // (count // 100)

    with db.transaction() as connection:
        for number in range(count):
            facts = {"outcome": "done", "analysed_s": 160, "path": b"%d" % number, "given_place": "46.5,6.0"}
            recording_table.save(
                connection, RecordingState(Recording(str(number), "old", f"unit{number % 100}", start(number), **facts))
            )
        insert_rows(connection, "groups", ((n, space.id, None, 0, 0, None, 0, None) for n in range(1, 3001)))
        groups = np.where(np.arange(size) % 100, 0, rng.zipf(1.3, size) % 3000 + 1).tolist()
        names, scores = (rng.zipf(1.2, size) % 150).tolist(), rng.exponential(1.5, size).round(4).tolist()

        def event(n, group, name, score):
            at = start(n // 20) + n % 20 * 8
            place = n + 1, f"{n * 2654435761 % 2**32:08x}", n // 20 + 1, n % 20, 0, n % 20 * 8, 8, at, at // 3600
            return *place, "unknown" if group else "detection", f"bird{name}", score - 1, -1, "old", group or None, 1

        columns = "seq, id, recording, window, channel, offset_s, duration_s, start, hour, kind, nearest, knownness"
        rows = map(event, range(size), groups, names, scores)
        insert_rows(connection, f"events ({columns}, threshold, bundle, group_id, shown)", rows)
        for first in range(max(0, size - 400_000), size, 10_000):
            heard = sample[rng.integers(len(sample), size=10_000)]
            heard.records["high"] ^= rng.integers(2, size=heard.records["high"].shape, dtype=np.int8)
            records = enumerate((own.tobytes() for own in heard.records), first)
            rows = ((n // 20 + 1, n % 20, 0, space.id, own, zlib.crc32(own)) for n, own in records)
            insert_rows(connection, "heard (recording, window, channel, space, record, checksum)", rows)
            insert_sketches(
                connection, space, range(first + 1, first + 10_001), space.directions(heard.embeddings[:, 0])
            )
    blocks.make_missing(db, size)  # as the daemon does while it analyses
    count = recordings(work / "first", "one long WAV", CLIPS, 2000)
    with daemon("--watch", work / "audio", "--bundle", bundle, state=db.state_dir) as (_, ready):

        def fetch(path):
            began = time.perf_counter()
            urllib.request.urlopen(ready["page"] + path).read()
            return 1000 * (time.perf_counter() - began)

        def rate(name, meanwhile):
            done = metric(ready["metrics"], "bioprof_windows_total")
            os.link(next((work / "first").iterdir()), work / "audio" / name)
            while metric(ready["metrics"], "bioprof_windows_total") < done + 50:
                time.sleep(0.1)
            began, first = time.perf_counter(), metric(ready["metrics"], "bioprof_windows_total")
            while (last := metric(ready["metrics"], "bioprof_windows_total")) < done + count:
                meanwhile()
                time.sleep(0.2)
            return (last - first) / (time.perf_counter() - began)

        (work / "audio").mkdir()
        fetch("")
        rate("20240601_000000.wav", list)
        clip = db.value("SELECT name FROM clips")
        paths = [
            "api/summary",
            "api/overview",
            "api/groups",
            "api/groups/2",
            *(f"api/{view}" for view in ("choices", "species", "detections", "activity", "sites")),
            "api/species?site=unit7&from=2024-01-01&to=2024-02-01&min=0.5",
            "api/detections?species=bird1&order=time&skip=2400",
            *(f"api/{view}?species=bird1" for view in ("activity", "validation", "presence")),
            f"api/like/{size}",
            f"clips/{clip}.png",
        ]
        times = []
        alone, read = (
            rate("20240602_000000.wav", list),
            rate("20240603_000000.wav", lambda: times.append((path := paths[len(times) % len(paths)], fetch(path)))),
        )
        for path in paths:
            busy = max((took for own, took in times if own == path), default=0)
            idle = statistics.median(fetch(path) for _ in range(5))
            print(f"{path[:50]:52} {idle:4.0f} ms idle, at most {busy:.0f} ms during analysis")
        print(f"{alone:.1f} windows/s alone, {read:.1f} with a request after each 0.2 s")


def soak(work, bundle, size):
    """Memory and open files while a live source delivers `size` days of audio as fast as it is analysed."""
    device = """
import itertools, time, types
from bioprof_daemon.sources import inbox
from bioprof_daemon.sources import live
from bioprof_model.audio import synthetic
clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now, time=lambda: 1.7e9 + clock.now)
live.time, offer = clock, inbox.Inbox.offer
sounds = [scene[:, None] for scene in synthetic.scenes(97, seed=5)]
def capture(source, stopping):
    for sound in itertools.islice(itertools.cycle(sounds), 450):  # it breaks every hour
        clock.now += 8
        yield live.Block(clock.now, 32000, sound)
    raise live.BioprofError("unplugged")
def wait_for_room(self, *items):
    while not offer(self, *items):
        time.sleep(0.002)
    return True
live.capture, live._RETRY_S, inbox.Inbox.offer = capture, (0, 0), wait_for_room
"""
    with daemon("--mic", "--bundle", bundle, prelude=device) as (process, ready):
        own = psutil.Process(process.pid)
        os.set_blocking(process.stderr.fileno(), False)
        for day in range(1, size + 1):
            while metric(ready["metrics"], "bioprof_windows_total") < day * 10_800:
                process.stderr.buffer.read()
                time.sleep(1)
            print(f"day {day}: {own.memory_info().rss / 1e6:.0f} MB, {own.num_fds()} open files", flush=True)


def trainer(work, bundle, size):
    """The default method and all reports on `size` annotated hours, made of the bundle's windows and already cached."""
    loaded, rng = Bundle.load(bundle), np.random.default_rng(0)
    os.environ["BIOPROF_CACHE_DIR"] = str(work / "cache")
    cache, memory = EmbeddingCache(f"{loaded.embedding_id}-{profile.VERSION}"), loaded.memory[~loaded.memory.varied]
    holds, rows = memory.holds(memory.labels), ["file,start_s,end_s,label"]
    for number in range(size):
        soundfile.write(path := work / f"{number}.flac", np.full(3600 * 4000, number, np.int16), 4000)
        heard = memory.heard[chosen := rng.integers(len(memory), size=450)]
        heard.records["index"], heard.records["offset_s"] = np.arange(450), 8 * np.arange(450)
        heard.records["duration_s"], heard.records["lead_s"] = 8, 0
        cache.put_heard(cache.digest(path), 0, True, heard, heard.embeddings[:, 0])
        rows += [f"{path.name},{8 * n},{8 * n + 8},{memory.labels[own]}" for n, own in np.argwhere(holds[chosen])]
    (data := work / "data").mkdir()
    for path in work.glob("*.flac"):
        path.rename(data / path.name)
    (data / "labels.csv").write_text("\n".join(rows))
    command, began = [*TRAIN, "--data", data, "--encoder", loaded.encoder, "--out", work / "out"], time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    print(f"{size} hours: exit status {status}, {time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB")


PARTS = {growth: 450, restart: 100_000, page: 10_000_000, soak: 7, trainer: 100}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--bundle", required=True)
commands = parser.add_subparsers(required=True)
for part, default in PARTS.items():
    command = commands.add_parser(part.__name__, help=part.__doc__)
    command.add_argument("--size", type=int, default=default)
    command.set_defaults(part=part)
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    options.part(Path(scratch), options.bundle, options.size)
