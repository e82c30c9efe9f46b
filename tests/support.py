"""Helpers for running the commands as a user would."""

import csv
import json
import os
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
from prometheus_client.parser import text_string_to_metric_families

import running
from bioprof_daemon.review import labels
from bioprof_daemon.store.database import Database
from bioprof_model.training.data.clip import clips_of
from bioprof_model.training.data.corpus import read_corpus
from inputs import made_up_clip

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
RATE = 32_000
NAME = "unit_20240501_050000.wav"


def run(program, *arguments, status=0, **options):
    command = [str(BIN / program), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == status, result.stderr[-3000:]
    assert "Traceback" not in result.stderr
    return result


def dated(number, suffix=".wav"):
    """A name with a time of its own, which makes another recording even of the same audio."""
    return f"unit_2024{1 + number // 600:02}{1 + number // 24 % 25:02}_{number % 24:02}0000{suffix}"


def need(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{program} isn't installed")


@contextmanager
def mounted(*arguments):
    if subprocess.run(["mount", *map(str, arguments)], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", arguments[-1]], check=True)


def once(folder, state, bundle, *flags):
    """The events that --once prints."""
    result = run("bioprof-daemon", "--once", "--watch", folder, "--state-dir", state, "--bundle", bundle, *flags)
    return [json.loads(line) for line in result.stdout.splitlines()]


def query(state, sql, *values):
    with closing(sqlite3.connect(Path(state) / "bioprof.sqlite", timeout=30)) as db, db:
        return db.execute(sql, values).fetchall()


def stored(state, columns="id, start, duration_s, kind, nearest, knownness, group_id"):
    return query(state, f"SELECT {columns} FROM event_rows WHERE shown ORDER BY start, id")


def label(state, events, name, who=""):
    """As the review page does it."""
    with closing(Database(state)) as db:
        labels.label_clips(db, events, name, who)


def clips_in(folder):
    return clips_of(read_corpus(folder).files)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def wait_for(condition, timeout_s=40):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get(url, **options):
    """(status, text)"""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, **options), timeout=30) as response:
            return response.status, response.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def calls(*species, take=5000):
    """A window of each made-up species in turn. The test bundle knows 0 to 3."""
    return np.concatenate([made_up_clip(number, take + place) for place, number in enumerate(species)])


def echoes(species, count):
    """One window again and again, so that they are sure to form a group."""
    return np.concatenate([calls(species) * (1 - 0.01 * n) for n in range(count)])


def write(path, audio, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        soundfile.write(file, audio, rate, **{"format": path.suffix[1:].upper()} | options)
    return path


def chunk(name, data, pad=True):
    return name + struct.pack("<I", len(data)) + data + b"\0" * (pad and len(data) % 2)


def pcm(audio):
    return np.round(audio * 32767).astype("<i2").tobytes()


def wav_bytes(data, rate=RATE, before=b"", after=b"", claimed=None):
    """A 16-bit mono WAV, with chunks around its audio and, if `claimed` is given, a header for that much audio."""
    head = b"WAVE" + chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, rate, 2 * rate, 2, 16)) + before + b"data"
    size = len(data) if claimed is None else claimed
    return (
        b"RIFF" + struct.pack("<I", len(head) + 4 + size + len(after)) + head + struct.pack("<I", size) + data + after
    )


def comment(text):
    return chunk(b"LIST", b"INFO" + chunk(b"ICMT", text.encode() + b"\0"))


class Daemon:
    def __init__(self, folder, state, flags, env=None, prelude=""):
        self.state, number = state, len(list(folder.glob("*.out")))
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        program = [*running.DAEMON[:2], f"{prelude}\n{running.DAEMON[2]}"]
        command = [*program, "--state-dir", state, "--metrics-port", 0, *flags]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=err, env=os.environ | (env or {})
            )

    def ready(self):
        def announced():
            assert self.process.poll() is None, self.log
            return self.logged("ready")

        self.url = wait_for(announced, 180)[0]["page"]
        return self

    @property
    def log(self):
        return self._err.read_text()

    @property
    def events(self):
        return [json.loads(line) for line in self._out.read_text().split("\n")[:-1]]

    def logged(self, message):
        entries = (json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{"))
        return [entry for entry in entries if entry["event"].startswith(message)]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(get(f"{self.url}metrics")[1])
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for_windows(self, count, timeout_s=60):
        wait_for(lambda: self.metric("bioprof_windows_total") >= count, timeout_s)
        wait_for(lambda: not self.metric("bioprof_output_pending_messages", output="stdout"))

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0, self.log
        assert "Traceback" not in self.log


def exported(state, *flags):
    """The rows of a CSV export."""
    return list(csv.DictReader(run("bioprof", "export", "--state-dir", state, *flags).stdout.splitlines()))


def reanalyse(state, *flags, **options):
    """Its closing line."""
    return json.loads(run("bioprof", "reanalyse", "--state-dir", state, *flags, **options).stderr.splitlines()[-1])
