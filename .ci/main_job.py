"""The main job as a user does it, with whichever Python runs this: recordings in, events out, and training.

It needs only the product's own dependencies, so that it can try their oldest and newest versions.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import soundfile

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
sys.path.append(str(ROOT / "benchmarks"))

from inputs import made_up_clip, made_up_corpus  # noqa: E402 (found through the line above)

SUFFIXES = ("wav", "flac", "mp3", "ogg", "m4a")


def run(program, *arguments, **options):
    command = [BIN / program, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600, **options).stdout


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ |= {"BIOPROF_CACHE_DIR": f"{scratch}/cache", "BIOPROF_STATE_DIR": f"{scratch}/state"}
    Path("recordings").mkdir()
    soundfile.write("call.wav", made_up_clip(0, 0), 32_000)
    for number, suffix in enumerate(SUFFIXES):
        tagged = ["-metadata", b"artist=Jos\xe9", f"recordings/unit_20240501_0{number}0000.{suffix}"]
        subprocess.run(["ffmpeg", "-loglevel", "error", "-i", "call.wav", *tagged], check=True)

    printed = run("bioprof-daemon", "--once", "--watch", "recordings")
    assert {json.loads(line)["file"].rpartition(".")[2] for line in printed.splitlines()} == set(SUFFIXES), printed
    run("bioprof", "export", "--out", "events.parquet")

    corpus = made_up_corpus(Path("corpus"), known=2, unknown=2, takes=8)
    run("bioprof-train", "--data", corpus / "S1", "--encoder", "whisper", "--method", "paper")
    command = [BIN / "bioprof-daemon", "--watch", "recordings", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            ready = json.loads(next(line for line in daemon.stderr if '"ready"' in line))
            assert b'method="paper"' in urllib.request.urlopen(ready["metrics"]).read()
            assert json.load(urllib.request.urlopen(ready["page"] + "api/overview"))["events"]
        finally:
            daemon.terminate()
print(f"The main job works on Python {sys.version.split()[0]}.")
