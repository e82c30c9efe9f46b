"""However a file arrives, it gives the events that a plain copy gives, once."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import count

import pytest
import soundfile

from support import NAME, RATE, calls, chunk, dated, mounted, need, once, pcm, query, stored, wait_for, wav_bytes, write

SOUND = calls(0, 300, 1, 2, 301)[: 37 * RATE]
PLAIN = wav_bytes(pcm(SOUND))
QUICK = {"BIOPROF_SETTLE_S": "0.5", "BIOPROF_UNFINISHED_S": "4"}
NO_EVENTS = "import watchdog.observers.api as api; api.BaseObserver.schedule = lambda *a, **k: None"
COLUMNS = "offset_s, duration_s, kind, nearest, knownness"


def in_pieces(path, data, pause_s, pieces=5, mode="ab", reopen=True):
    step = -(-len(data) // pieces)
    with path.open(mode, buffering=0) as held:
        for at in range(0, len(data), step):
            time.sleep(pause_s * (at > 0))
            with path.open("r+b") if reopen else open(held.fileno(), "r+b", closefd=False) as file:
                file.seek(at)
                file.write(data[at : at + step])


def preallocated(path, pause_s):
    path.write_bytes(bytes(len(PLAIN)))
    in_pieces(path, PLAIN, pause_s, 3, "r+b")


def recorded(path, claimed):
    in_pieces(path, wav_bytes(pcm(SOUND), claimed=claimed), 1.2)
    with path.open("r+b") as file:
        file.write(PLAIN[:44])


def recorded_then_renamed(path):
    recorded(path.with_name(f"now_{path.name}"), 2**31 - 1)
    path.with_name(f"now_{path.name}").rename(path)


def moved_in(path, source):
    (outside := source.parents[1] / "outside/deep").mkdir(parents=True)
    shutil.copy2(source, outside / path.name)
    outside.parent.rename(path.parent / "moved")


def slow_flac(path):
    soundfile.write(data := BytesIO(), soundfile.read(BytesIO(PLAIN), dtype="int16")[0], RATE, format="FLAC")
    in_pieces(path.with_suffix(".flac"), data.getvalue(), 1.5, 3)


def tool(*command):
    return lambda path, source: subprocess.run([need(command[0]), *command[1:], source, path], check=True)


ARRIVALS = {
    "slow": lambda path, _: in_pieces(path, PLAIN, 1, reopen=False),
    "broken-and-resumed": lambda path, _: in_pieces(path, PLAIN, 6, 2),
    "preallocated": lambda path, _: preallocated(path, 1.5),
    "preallocated-and-stalled": lambda path, _: preallocated(path, 6),
    "audiomoth-recording": lambda path, _: recorded(path, 0),
    "arecord": lambda path, _: recorded_then_renamed(path),
    "slow-flac": lambda path, _: slow_flac(path),
    "moved-in": moved_in,
    "rsync": tool("rsync", "-t", "--bwlimit=800"),
    "rsync-inplace": tool("rsync", "-t", "--inplace", "--bwlimit=800"),
    "scp": tool("scp", "-p"),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory, bundle):
    folder = tmp_path_factory.mktemp("plain")
    (folder / NAME).write_bytes(PLAIN)
    assert {event["offset_s"] // 8 for event in once(folder, folder / "state", bundle)} == set(range(5))
    return stored(folder / "state", COLUMNS)


def settle(daemon, files):
    wait_for(lambda: query(daemon.state, "SELECT count(*) FROM recordings WHERE outcome = 'done'")[0][0] >= files)
    time.sleep(4)  # a rescan, in which anything wrong would be read again
    wait_for(lambda: not daemon.metric("bioprof_backlog_files"))


@pytest.mark.parametrize("prelude", ["", NO_EVENTS], ids=["with events", "without events"])
def test_each_kind_of_arrival(tmp_path, inbox, start, bundle, expected, prelude):
    for program in ("rsync", "scp"):
        need(program)
    source = tmp_path / "source" / NAME
    source.parent.mkdir()
    source.write_bytes(PLAIN)
    for kind in ARRIVALS:
        (inbox / kind).mkdir()
    daemon = start("--watch", inbox, "--bundle", bundle, env=QUICK, prelude=prelude).ready()
    with ThreadPoolExecutor(len(ARRIVALS)) as pool:
        list(pool.map(lambda n, kind: ARRIVALS[kind](inbox / kind / dated(n), source), count(), ARRIVALS))
    settle(daemon, len(ARRIVALS))
    for kind in ARRIVALS:
        assert (
            query(daemon.state, f"SELECT {COLUMNS} FROM event_rows WHERE shown AND recorder = ? ORDER BY 1", kind)
            == expected
        ), kind
        if kind not in ("broken-and-resumed", "preallocated-and-stalled"):
            assert sum(event["recorder"] == kind for event in daemon.events) == len(expected), kind
    assert query(daemon.state, "SELECT DISTINCT outcome, reason FROM recordings") == [("done", None)]
    assert query(daemon.state, "SELECT count(*) FROM events WHERE shown") == [(len(ARRIVALS) * len(expected),)]


def test_a_recording_is_followed_while_it_grows(inbox, start, bundle):
    daemon = start("--watch", inbox, "--bundle", bundle).ready()
    with (inbox / NAME).open("wb", buffering=0) as file:
        file.write(wav_bytes(pcm(SOUND[: 17 * RATE]), claimed=0))
        wait_for(lambda: file.write(pcm(SOUND[:100])) and len(daemon.events) == 2, 15)
    assert [event["offset_s"] for event in daemon.events] == [0, 8]


def test_a_copy_waits_for_the_time_at_its_end(inbox, start, bundle):
    daemon = start("--watch", inbox, "--bundle", bundle, env=QUICK).ready()
    in_pieces(inbox / NAME, wav_bytes(pcm(SOUND), after=chunk(b"guan", b"Timestamp: 2024-05-01T05:00:00-04:00")), 1, 3)
    daemon.wait_for_windows(5)
    assert daemon.events[0]["start"] == "2024-05-01T05:00:00-04:00"


def test_renamed_replaced_and_namesake_files(tmp_path, inbox, state, bundle):
    def labels(folder=inbox):
        return sorted(event["label"] for event in once(folder, state, bundle))

    write(inbox / "a/rec.wav", calls(0))
    write(inbox / "b/rec.wav", calls(1))
    assert labels() == ["species0", "species1"]
    (inbox / "a/rec.wav").rename(inbox / "a/rec-01.wav")
    write(inbox / "a/rec.wav", calls(2))
    shutil.copytree(inbox / "b", inbox / "c")
    shutil.rmtree(inbox / "b")
    assert labels() == ["species2"]
    before = (inbox / "c/rec.wav").stat()
    os.utime(write(inbox / "c/rec.wav", calls(3)), ns=(before.st_atime_ns, before.st_mtime_ns))
    (inbox / "a/rec.wav").touch()
    assert labels() == ["species3"]
    (tmp_path / "link").symlink_to(inbox)
    assert labels(tmp_path / "link") == []
    assert len({event[0] for event in stored(state)}) == 4


def test_two_copies_of_a_file_that_has_gone_are_still_that_recording(inbox, state, bundle):
    once(write(inbox / "a.wav", calls(0)).parent, state, bundle)
    shutil.copyfile(inbox / "a.wav", inbox / "b.wav")
    (inbox / "a.wav").rename(inbox / "c.wav")
    assert once(inbox, state, bundle) == []


def test_only_recordings_are_read_whatever_their_names(inbox, bundle):
    wanted = ["ÜBER.WAV", "鳥/録音.Flac", "new\nline.wav", os.fsdecode(b"caf\xe9.wav")]
    for take, name in enumerate([*wanted, "._a.wav", ".stversions/a.wav"]):
        write(inbox / name, calls(300, take=take))
    (inbox / "CONFIG.TXT").write_text("gain")
    (inbox / "loop").symlink_to(inbox)
    os.mkfifo(inbox / "pipe.wav")
    files = {event["file"].removeprefix(f"{inbox}/") for event in once(inbox, inbox / "state", bundle)}
    assert files == {*wanted[:3], "caf\\xe9.wav"}
    assert list((inbox / "state/clips").iterdir())
    assert once(inbox, inbox / "state", bundle) == []


def test_a_folder_that_comes_late_and_cards_that_come_and_go(tmp_path, start, bundle):
    slot, cards = tmp_path / "media/card", [write(tmp_path / f"card{n}" / NAME, calls(n)).parent for n in range(2)]
    daemon = start("--watch", slot, "--bundle", bundle, env=QUICK).ready()
    wait_for(lambda: daemon.metric("bioprof_source_state", state="gone"))
    slot.mkdir(parents=True)
    for number, card in enumerate(cards, 1):
        with mounted("--bind", card, slot):
            daemon.wait_for_windows(number)
    with mounted("--bind", cards[0], slot):
        settle(daemon, 2)
    assert [event["label"] for event in daemon.events] == ["species0", "species1"]


def test_new_audio_goes_ahead_of_the_backlog(inbox, start, bundle):
    old = write(inbox / dated(0), calls(*[0] * 100))
    os.utime(old, (1e9, 1e9))
    for number in range(1, 300):
        os.link(old, inbox / dated(number))
    daemon = start("--watch", inbox, "--bundle", bundle, env=QUICK).ready()
    daemon.wait_for_windows(1)
    write(inbox / "zzz.wav", calls(1))
    wait_for(lambda: any(event["file"].endswith("zzz.wav") for event in daemon.events))
    assert daemon.metric("bioprof_backlog_files") > 100
    daemon.stop()
