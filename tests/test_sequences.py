"""Whatever happens to a station, in whatever order: no label is lost, and each second of audio is counted once.

BIOPROF_TEST_SEQUENCES sets how many seeded sequences are run.
"""

import multiprocessing
import os
import random
import shutil
import time
from collections import Counter

import pytest

from bioprof_daemon import cli
from bioprof_daemon.exports.effort import effort
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.selection import Selection
from support import calls, dated, label, query, write

FORKS = multiprocessing.get_context("forkserver")  # which spares each command its imports
FORKS.set_forkserver_preload([f"bioprof_daemon.commands.{name}" for name in ("once", "reanalyse", "review")])
STEPS = {"arrive": 3, "copy": 2, "move": 2, "label": 4, "teach": 1, "reanalyse": 2, "kill": 2, "damage": 3}


class Station:
    """The commands that a user runs, beside the truth about what they were given."""

    def __init__(self, home, bundles, rng):
        self.inbox, self.state, self.bundles, self.rng = home / "in", home / "state", bundles, rng
        self.files, self.windows, self.said, self.older = {}, {}, {}, b""

    def begin(self, main, *arguments):
        process = FORKS.Process(target=main, args=([*map(str, arguments), "--state-dir", str(self.state)],))
        process.start()
        return process

    def finish(self, process):
        process.join(120)
        assert process.exitcode == 0 or (self.state / "damage-seen").exists()

    def analysing(self):
        return self.begin(cli.daemon_main, "--once", "--watch", self.inbox, "--bundle", self.bundles[0])

    def reanalysing(self):
        hop = self.rng.choice([8, 8, 4])
        return self.begin(cli.main, "reanalyse", "--bundle", self.rng.choice(self.bundles), "--hop", hop)

    def arrive(self):
        number, species = len(self.files), self.rng.choices([0, 1, 300, 301], k=self.rng.randint(2, 6))
        path = self.inbox / self.rng.choice(["north", "south"]) / dated(number, self.rng.choice([".wav", ".flac"]))
        self.files[number] = write(path, calls(*species, take=10 * number))
        self.windows[path.name] = len(species)

    def copy(self):
        path, folder = self.rng.choice(list(self.files.values())), self.inbox / f"backup {self.rng.random()}"
        folder.mkdir()
        self.rng.choice([shutil.copy, shutil.copy2, os.symlink, os.link])(path, folder / path.name)

    def move(self):
        path = self.files[number := self.rng.choice(list(self.files))]
        (folder := self.inbox / f"done {self.rng.random()}").mkdir()
        self.rng.choice([shutil.copy, os.link])(path, folder / path.name)
        path.unlink()
        self.files[number] = folder / path.name

    def label(self):
        spans = "SELECT seq, start, duration_s FROM events WHERE shown AND clip IS NOT NULL ORDER BY start, seq"
        events = query(self.state, spans)
        for seq, start, _ in self.rng.sample(events, min(3, len(events))):
            label(self.state, [seq], name := self.rng.choice(["owl", "owl", "species0", "background"]))
            ((about,),) = query(self.state, "SELECT label FROM events WHERE seq = ?", seq)
            self.said[about] = name, start

    def teach(self):
        names = Counter(name for name, _ in self.said.values())
        if names["species0"] or names["owl"] >= 5:
            self.finish(self.begin(cli.main, "teach"))

    def reanalyse(self):
        self.finish(self.reanalysing())

    def kill(self):
        self.arrive()
        process = self.rng.choice([self.analysing, self.reanalysing])()
        time.sleep(self.rng.uniform(0.05, 0.7))
        process.kill()
        process.join()

    def damage(self):
        data = (store := self.state / "bioprof.sqlite").read_bytes()
        at = self.rng.randrange(0, len(data), 4096)
        zeroed = data[:at] + bytes(4096) + data[at + 4096 :]
        store.write_bytes(self.rng.choice([b"", data[:at], self.older, zeroed, zeroed]))
        self.older = data

    def check(self):
        (first := self.analysing()).join(120)
        if first.exitcode:  # some damage shows only in use, and the next start mends it
            assert (self.state / "damage-seen").exists()
            self.finish(self.analysing())
        assert not (self.state / "damage-seen").exists()
        labels = """SELECT l.id, name, start + start_s, clip FROM labels l JOIN recordings ON key = l.recording"""
        rows = query(self.state, labels)
        assert {row[0]: row[1:3] for row in rows} == self.said
        assert all((self.state / f"clips/{row[3]}.wav").exists() for row in rows)
        shown = {own for (own,) in query(self.state, "SELECT label FROM events WHERE shown")}
        assert shown >= {own for own, (name, _) in self.said.items() if name != "background"}
        done = query(self.state, "SELECT file, analysed_s, outcome FROM recordings WHERE shown")
        assert sorted((file.rpartition("/")[2], *rest) for file, *rest in done) == sorted(
            (name, 8 * windows, "done") for name, windows in self.windows.items()
        )
        heard = "SELECT count(*) FROM events WHERE shown AND kind != 'missed' GROUP BY start, window, decided"
        assert set(query(self.state, heard)) == {(1,)}
        assert len(query(self.state, "SELECT DISTINCT recording FROM events WHERE shown")) == len(self.windows)
        db = Database(self.state)
        assert sum(row["analysed_s"] for row in effort(db, Selection())) == 8 * sum(self.windows.values())
        db.close()


@pytest.mark.parametrize("seed", range(int(os.environ.get("BIOPROF_TEST_SEQUENCES", "3"))))
def test_no_label_is_lost_and_each_second_is_counted_once(tmp_path, bundle, other_bundle, seed):
    station = Station(tmp_path, [bundle, other_bundle], rng := random.Random(seed))
    for step in ["arrive", "label", *rng.choices(list(STEPS), list(STEPS.values()), k=10)]:
        print(step, flush=True)
        getattr(station, step)()
        station.check()
    assert station.said
    shutil.rmtree(tmp_path)
