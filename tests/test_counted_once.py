"""The same audio is counted once, at the right recorder and time."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter

import numpy as np
import pytest

from support import (
    NAME,
    RATE,
    calls,
    chunk,
    clips_in,
    dated,
    exported,
    label,
    need,
    once,
    pcm,
    query,
    reanalyse,
    run,
    stored,
    wait_for,
    wav_bytes,
    write,
)


def effort(state):
    seconds = Counter()
    for row in exported(state, "--effort"):
        seconds[row["recorder"]] += float(row["analysed_s"])
    return dict(seconds)


def duplicates(state):
    report = json.loads(run("bioprof", "status", "--state-dir", state, "--json").stdout)
    return sorted(
        (row["file"].partition("inbox/")[2], row["of"].partition("inbox/")[2]) for row in report["duplicates"]
    )


def move_to_another_disk(folder, target):
    shutil.copytree(folder, target, copy_function=shutil.copyfile)
    shutil.rmtree(folder)


def test_a_slow_upload_over_itself_changes_nothing(inbox, start, state, bundle):
    data = write(inbox / NAME, calls(0, 1, 300, 2)).read_bytes()
    daemon = start("--watch", inbox, "--bundle", bundle, env={"BIOPROF_SETTLE_S": "0.3"}).ready()
    daemon.wait_for_windows(4)
    before = stored(state)
    with (inbox / NAME).open("wb", buffering=0) as file:
        for first, last in ((0, 30), (30, 2000), (2000, 700_000), (700_000, 1_500_000), (1_500_000, None)):
            file.write(data[first:last])
            time.sleep(1)
    wait_for(lambda: not daemon.metric("bioprof_backlog_files"))
    daemon.stop()
    assert (once(inbox, state, bundle), stored(state), len(daemon.events)) == ([], before, len(before))


@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".wav"])
def test_editing_a_tag_changes_nothing(tmp_path, inbox, state, bundle, suffix):
    ffmpeg, path = [need("ffmpeg"), "-v", "error", "-i"], inbox / f"dawn{suffix}"
    subprocess.run([*ffmpeg, write(tmp_path / "a.wav", calls(0, 1, 300)), path], check=True)
    assert len(once(inbox, state, bundle)) >= 3
    before, tags = stored(state), ["-metadata", f"title={'A long title ' * 900}"]
    subprocess.run([*ffmpeg, path, "-c", "copy", *tags, tagged := tmp_path / f"b{suffix}"], check=True)
    path.write_bytes(tagged.read_bytes() + b"TAGdawn".ljust(128, b"\0") * (suffix == ".mp3"))
    assert (once(inbox, state, bundle), stored(state)) == ([], before)


def test_files_that_begin_with_silence_move_to_another_disk(tmp_path, inbox, state, bundle):
    for number in range(30):
        write(inbox / "north" / f"take{number}.wav", np.append(np.zeros(8 * RATE), calls(0, take=number)))
    once(inbox, state, bundle)
    before = stored(state, "id, start, recorder")
    move_to_another_disk(inbox, tmp_path / "archive")
    assert (once(tmp_path / "archive", state, bundle), stored(state, "id, start, recorder")) == ([], before)
    assert len(before) == 30


@pytest.mark.parametrize("at_once", [True, False])
def test_backups_and_links_are_listed_and_not_counted(inbox, state, bundle, at_once):
    original = write(inbox / "north" / NAME, calls(0, 300))
    if not at_once:
        once(inbox, state, bundle)
    shutil.copytree(inbox / "north", inbox / "backup")
    (inbox / "latest.wav").symlink_to(original)
    once(inbox, state, bundle)
    assert (stored(state, "recorder"), effort(state)) == ([("north",)] * 2, {"north": 16})
    assert duplicates(state) == [(name, f"north/{NAME}") for name in (f"backup/{NAME}", "latest.wav")]
    shutil.rmtree(inbox / "north")
    assert (once(inbox, state, bundle), effort(state)) == ([], {"north": 16})


def test_another_time_or_recorder_makes_another_recording(inbox, state, bundle):
    for name in (dated(0), dated(1), dated(1).replace("unit", "other")):
        write(inbox / name, calls(0))
    for serial in (b"A1", b"B2"):
        guano = chunk(b"guan", b"GUANO|Version: 1.0\nTimestamp: 2024-05-01T05:00:00Z\nSerial: " + serial)
        (inbox / f"{serial.decode()}.wav").write_bytes(wav_bytes(pcm(calls(1)), after=guano))
    assert (len(once(inbox, state, bundle)), duplicates(state)) == (5, [])


def test_moving_recorders_folders_changes_nothing(inbox, state, bundle):
    for species, name in enumerate(("north", "south")):
        write(inbox / name / NAME, calls(species))
        write(inbox / name / dated(1), np.zeros(8 * RATE))
    once(inbox, state, bundle)
    (inbox / "done").mkdir()
    for name in ("north", "south"):
        (inbox / name).rename(inbox / "done" / name)
    assert (once(inbox, state, bundle), effort(state)) == ([], {"north": 16, "south": 16})
    assert all("/done/" in file for (file,) in query(state, "SELECT file FROM recordings"))


def test_silence_identifies_nothing(inbox, state, bundle):
    for name in ("north", "south"):
        for number in range(3):
            write(inbox / name / dated(number), np.zeros(8 * RATE))
        once(inbox, state, bundle)
        shutil.rmtree(inbox / name)
    assert effort(state) == {"north": 24, "south": 24}


def test_times_that_came_from_the_setting_follow_it_without_audio(inbox, state, bundle):
    write(inbox / NAME, calls(0))
    write(inbox / "unit_20240501_070000_-0400.wav", calls(1))
    once(inbox, state, bundle, "--timezone", "America/New_York")
    shutil.rmtree(inbox)
    inbox.mkdir()
    for flags in (("--timezone", "Europe/Berlin"), ()):
        assert once(inbox, state, bundle, *flags) == []
        assert [row["start"] for row in exported(state)] == ["2024-05-01T05:00:00+02:00", "2024-05-01T07:00:00-04:00"]
    assert [row["hour"][11:13] for row in exported(state, "--effort") if float(row["analysed_s"])] == ["03", "11"]


def test_files_that_a_wrong_channel_failed_are_analysed_once_it_is_right(inbox, state, bundle):
    write(inbox / NAME, calls(0, 1))
    assert once(inbox, state, bundle, "--channel", 2) == []
    assert len(once(inbox, state, bundle)) == 2
    assert reanalyse(state, "--hop", 4)["from_audio"] == 1
    assert [event[0] for event in stored(state, "DISTINCT window")] == [0, 1, 2]
    assert effort(state) == {"unit": 16}


def test_one_dead_channel_is_flat_alone(inbox, state, bundle):
    write(inbox / NAME, np.stack([calls(0, 1), np.zeros(16 * RATE)], 1))
    assert [event["channel"] for event in once(inbox, state, bundle, "--channel", "each")] == [1, 1]
    (row,) = exported(state, "--effort")
    assert (float(row["flat_s"]), row["flat_channels"]) == (0, "2: 16 s")


def test_long_and_accented_names_are_exported_in_any_locale(tmp_path, inbox, state, bundle):
    names = ["🦉" * 70, "🦉" * 69 + "🐸", "Grünspecht"]
    write(inbox / f"{'n' * 240}.wav", calls(300, 301, 302))
    once(inbox, state, bundle)
    for event, name in enumerate(names, 1):
        label(state, [event], name)
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for kind in ("clips", "raven", "audacity"):
        run("bioprof", "export", "--state-dir", state, "--format", kind, "--out", tmp_path / kind, env=plain)
    assert sorted(clip.label for clip in clips_in(tmp_path / "clips")) == sorted(names)
    assert "Grünspecht" in next((tmp_path / "raven").rglob("*.txt")).read_text()
    assert run("bioprof", "export", "--state-dir", state, "--label", names[2], env=plain).stdout.count(names[2]) == 2
    assert "1 files done" in run("bioprof", "status", "--state-dir", state, env=plain).stdout
