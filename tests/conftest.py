import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from safetensors.torch import load_file, save_file

from bioprof_model import BioprofError
from bioprof_model.encoders import open_encoder
from inputs import made_up_corpus, random_weights
from support import ROOT, Daemon, need, run

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Nothing reads or writes the user's own state, cache or settings."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BIOPROF_") and "_TEST_" not in name]:
            patch.delenv(name)
        patch.setenv("BIOPROF_CACHE_DIR", os.environ.get("BIOPROF_TEST_CACHE", str(home / "cache")))
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        patch.setenv("TZ", "UTC")
        # A lesson runs at low priority, where the other test process would starve it.
        (home / "nice").write_text('#!/bin/sh\nexec "$@"\n')
        (home / "nice").chmod(0o755)
        patch.setenv("PATH", f"{home}:{os.environ['PATH']}")
        (home / "settings.toml").touch()
        patch.chdir(home)
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """Bird-MAE's format, small, with random weights shaped so that it tells made-up species apart."""
    file = random_weights(tmp_path_factory.mktemp("encoder") / "tiny", 96, 2, 2) / "model.safetensors"
    weights = {name: value.clone() for name, value in load_file(file).items()}
    filters = torch.nn.functional.interpolate(torch.randn(96, 1, 3, 4), (16, 16), mode="bilinear")
    weights["patch_embed.proj.weight"] = (filters - filters.mean(2, keepdim=True)) * 0.19
    weights["pos_embed"][0, 1:] = torch.randn(8, 96).repeat(32, 1)
    weights["blocks.0.mlp.fc1.bias"] -= 1.5
    weights["blocks.0.mlp.fc2.weight"] *= 100
    save_file(weights, file)
    return f"birdmae:{file.parent}"


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return made_up_corpus(tmp_path_factory.mktemp("corpus"), takes=12)


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, corpus, tiny_encoder):
    out = tmp_path_factory.mktemp("bundle") / "bundle"
    run("bioprof-train", "--scenario", "s1s2", "--data-root", corpus, "--encoder", tiny_encoder, "--out", out)
    return out


@pytest.fixture(scope="session")
def other_bundle(tmp_path_factory, corpus, tiny_encoder):
    out = tmp_path_factory.mktemp("other") / "bundle"
    run("bioprof-train", "--data", corpus / "S2", "--encoder", tiny_encoder, "--method", "paper", "--out", out)
    return out


@pytest.fixture(scope="session")
def audio():
    """Real recordings, which aren't part of the repository."""
    folder = Path(os.environ.get("BIOPROF_TEST_AUDIO", ROOT.parent / "shared/audio"))
    if not (folder / "two-sites").is_dir():
        pytest.skip("no real recordings; point BIOPROF_TEST_AUDIO at them")
    return folder


@pytest.fixture(scope="session")
def whisper():
    try:
        return open_encoder("whisper")
    except BioprofError:
        pytest.skip("whisper-tiny can't be fetched")


@pytest.fixture(scope="session")
def birdnet():
    if not (models := sorted((ROOT / ".cache").glob("birdnet/**/*V2.4_Model_FP32.tflite"))):
        pytest.skip("no BirdNET model; ./test.sh fetches one")
    return f"birdnet:{models[0]}"


@pytest.fixture(scope="session")
def bird_bundle(tmp_path_factory, audio, birdnet):
    """BirdNET, trained on S1 and tested on S2: once, however many processes run the tests."""
    own = tmp_path_factory.getbasetemp()
    out = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "bird_bundle"
    with FileLock(out.with_suffix(".lock")):
        if not out.exists():
            flags = "--data-root", audio / "two-sites", "--encoder", birdnet, "--out", out
            run("bioprof-train", "--scenario", "s1s2", *flags)
    return out


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def start(tmp_path, state):
    """Starts daemons, and ends any that a test leaves running."""
    started = []

    def start(*flags, state=state, **options):
        started.append(Daemon(tmp_path, state, flags, **options))
        return started[-1]

    yield start
    for daemon in started:
        daemon.process.kill()
        daemon.process.wait()


@pytest.fixture
def spawn(tmp_path):
    """Starts other programs, skipping the test if one isn't installed."""
    started = []

    def spawn(program, *arguments, **options):
        with (tmp_path / f"{Path(program).name}.log").open("a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": tmp_path} | options
            started.append(subprocess.Popen([need(program), *map(str, arguments)], **options))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=["--disable-quic"])
        page, errors = browser.new_page(viewport={"width": 1280, "height": 800}), []
        page.on("pageerror", errors.append)
        yield page
        browser.close()
    assert not errors


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """If BIOPROF_TEST_SKIPS is set, a test may skip only for a reason that it matches."""
    report, expected = (yield), os.environ.get("BIOPROF_TEST_SKIPS")
    if report.skipped and expected and not re.search(expected, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This skip wasn't expected: {reason}"
    return report
