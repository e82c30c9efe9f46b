"""What changes on a machine with four cores or more: files are read side by side, compressed ones by processes."""

import os

import numpy as np
import psutil
import pytest

from bioprof_model import AudioError, Scorer
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.parallel import Decoders
from bioprof_model.encoders import open_encoder
from bioprof_model.training.data.corpus import read_corpus
from bioprof_model.training.data.embedder import Embedder, EmbeddingCache
from bioprof_model.training.data.labelling import altered_copies, windows_of
from support import RATE, calls, query, stored, wait_for, write

PRETEND = "import os; os.sched_getaffinity = lambda _: range({})"


@pytest.fixture
def pretend(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return lambda cores: monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))


def decoders_of(pid):
    return [child for child in psutil.Process(pid).children() if "audio.parallel" in " ".join(child.cmdline())]


def archive(folder):
    """Every kind of file, some longer than is read ahead, with one damaged and one that is not audio."""
    for number, suffix in enumerate(["flac", "wav", "mp3", "flac", "ogg", "wav"] * 2):
        sound = np.tile(calls(number % 4, 300 + number), 1 + number % 3 * 3)[: -999 * (number + 1)]
        write(folder / f"u_20240501_05{number:02}00.{suffix}", sound[: 3 * RATE] if suffix == "ogg" else sound)
    data = (damaged := folder / "u_20240501_050300.flac").read_bytes()
    damaged.write_bytes(data[:100_000] + bytes(20_000) + data[120_000:])
    (folder / "u_20240501_050730.mp3").write_text("junk")
    return sorted(folder.iterdir())


def test_the_daemon_stores_what_it_does_on_a_small_machine(tmp_path, inbox, start, bundle, pretend):
    archive(inbox)
    results = []
    for cores in (2, 8):
        state = tmp_path / f"state{cores}"
        options = {"state": state, "prelude": PRETEND.format(cores), "env": {"BIOPROF_UNFINISHED_S": "0"}}
        daemon = start("--watch", inbox, "--bundle", bundle, **options).ready()
        wait_for(lambda: query(state, "SELECT count(*) FROM recordings WHERE outcome != 'reading'") == [(13,)])  # noqa: B023 (used at once)
        decoders = decoders_of(daemon.process.pid)
        assert bool(decoders) == (cores == 8)
        daemon.process.kill()
        wait_for(lambda: not any(own.is_running() and own.status() != "zombie" for own in decoders))  # noqa: B023 (likewise)
        outcomes = query(state, "SELECT file, outcome, reason FROM recordings ORDER BY file")
        results.append((outcomes, stored(state, "id, start, duration_s, kind, nearest, knownness")))
    assert results[0] == results[1]
    assert any("damaged" in (reason or "") for *_, reason in results[1][0])


def test_a_killed_decoder_is_a_passing_error_and_reading_resumes(tmp_path, pretend):
    pretend(8)
    path, decoders = write(tmp_path / "a.flac", np.tile(calls(0, 1), 6)), Decoders()
    with open_audio(path) as audio:
        blocks = decoders.blocks(path, audio)
        first = next(blocks)
        for process in decoders_of(os.getpid()):
            process.kill()
        with pytest.raises(OSError, match="decoder"):
            list(blocks)
        rest = list(decoders.blocks(path, audio, len(first)))
        np.testing.assert_array_equal(np.concatenate([first, *rest]), np.concatenate(list(audio.blocks())))
        path.write_bytes(bytes(100))
        with pytest.raises(AudioError) as caught:
            list(decoders.blocks(path, audio))
    assert caught.value.kind == "nul_filled"


@pytest.mark.parametrize("cores", [2, 8])
def test_many_files_score_as_each_does_alone(inbox, bundle, pretend, cores):
    scorer, paths, failed = Scorer.load(bundle), archive(inbox), []
    bad = inbox / "u_20240501_050730.mp3"
    alone = [(path, verdict) for path in paths if path != bad for verdict in scorer.score_file(path)]
    pretend(cores)
    together = list(scorer.score_files([*paths, inbox / "gone.wav"], on_error=lambda path, _: failed.append(path.name)))
    assert [(p, v.offset_s, v.label, round(v.knownness, 6)) for p, v in together] == [
        (p, v.offset_s, v.label, round(v.knownness, 6)) for p, v in alone
    ]
    assert failed == [bad.name, "gone.wav"]
    before = []
    with pytest.raises(AudioError, match=bad.name):
        before.extend(path for path, _ in scorer.score_files(paths))
    assert before == [path for path, _ in alone if path < bad]


def test_the_trainer_embeds_what_it_does_on_a_small_machine(tmp_path, tiny_encoder, pretend):
    for number in range(6):
        write(tmp_path / f"site/known/a/{number}.flac", calls(*[number] * (1 + number % 3), take=7000))
    files, results = read_corpus(tmp_path / "site").files, []
    for cores in (2, 8):
        pretend(cores)
        embedder = Embedder(open_encoder(tiny_encoder), "cpu")
        embedder.cache = EmbeddingCache(f"{tmp_path.name}-{os.getpid()}-{cores}")
        (plain,) = windows_of(embedder, files)
        results.append(
            np.concatenate([own.heard.embeddings for own in (plain, *altered_copies(embedder, files, plain))])
        )
    np.testing.assert_array_equal(*results)


def test_a_live_station_takes_only_the_cores_that_it_needs(start, bundle, inbox, pretend):
    """Each core that the encoder may use costs memory. With all 16, there are 4 spare threads."""
    report = "; import bioprof_model.runtimes.cpu as cpu; pool = cpu.ThreadPoolExecutor; import sys"
    report += "; cpu.ThreadPoolExecutor = lambda n, name: print(f'{n} workers', file=sys.stderr) or pool(n, name)"
    for flags, workers in ((("--mic", "absent"), 2), (("--mic", "absent", "--watch", inbox), 20)):
        daemon = start("--bundle", bundle, "--device", "cpu", *flags, prelude=PRETEND.format(16) + report).ready()
        assert f"{workers} workers" in daemon.log.splitlines()
        daemon.stop()
