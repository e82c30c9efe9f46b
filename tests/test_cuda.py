"""The GPU runtime, with the CPU in a card's place and, where there is one, on a card."""

import gc

import numpy as np
import pytest
import soxr
import torch

from bioprof_model import BioprofError
from bioprof_model.audio.windows import Window
from bioprof_model.encoders import open_encoder
from bioprof_model.runtimes.base import agreement
from bioprof_model.runtimes.cuda import CudaRuntime, Gpu
from bioprof_model.runtimes.devices import open_runtime
from bioprof_model.support.machine import has_cuda
from inputs import made_up_clip, random_weights

pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
needs_card = pytest.mark.skipif(not has_cuda(), reason="no CUDA device")


class HostCard(Gpu):
    """Runs everything at once, on the CPU, and has memory for `room` windows."""

    device = "cpu"

    def __init__(self, room=64):
        self.room = room

    def buffer(self, shape, dtype):
        return torch.empty(shape, dtype=dtype)

    def upload(self, buffer):
        if len(buffer) > self.room:
            raise torch.OutOfMemoryError
        return buffer.clone()

    def capture(self, function, size):
        return function

    def mark(self):
        return lambda: None

    def release(self, captured):
        captured.clear()


@pytest.fixture(scope="module", params=[HostCard, pytest.param(Gpu, marks=needs_card)])
def card(request):
    return request.param()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory, card):
    """Bird-MAE's shape on a card, and a small one on the CPU."""
    shape = (96, 2, 2) if card.device == "cpu" else ()
    return open_encoder(f"birdmae:{random_weights(tmp_path_factory.mktemp('cuda') / 'weights', *shape)}")


@pytest.fixture(scope="module")
def windows():
    """Floats and read-only 16-bit samples, at rates that the device resamples and one that it doesn't, and a tail."""
    made = []
    for number, rate in enumerate([32_000, 48_000, 44_100, 22_000, 192_000, 250_000, 8_000] * 2):
        audio = soxr.resample(made_up_clip(number, 0), 32_000, rate) + 0.02
        made.append(
            Window(np.frombuffer((audio * 32767).astype("<i2").tobytes(), "<i2") if number % 2 else audio, rate)
        )
    return [*made, Window(made_up_clip(20, 0)[:96_000], 32_000, duration_s=3)]


def test_the_gpu_hears_what_the_cpu_does(encoder, windows, card):
    gpu, cpu = CudaRuntime(encoder, "auto", card), open_runtime(encoder, "cpu", "float32")
    heard, expected = gpu.hear(windows), cpu.hear(windows)
    assert gpu.precision == "float16"
    assert agreement(heard.embeddings[:, 0], expected.embeddings[:, 0]) > 0.999
    np.testing.assert_allclose(heard.profiles, expected.profiles, atol=0.1)
    np.testing.assert_allclose(heard.salience, expected.salience, atol=0.05)


def test_a_window_is_heard_alike_in_any_batch(encoder, windows, card):
    runtime = CudaRuntime(encoder, "auto", card)
    first, second = runtime.start(windows * 6), runtime.start(windows[::-1])
    alone = np.concatenate([runtime.hear([window]).embeddings[:, 0] for window in windows])
    assert agreement(first().embeddings[-len(windows) :, 0], alone) > 0.9999
    assert agreement(second().embeddings[::-1, 0], alone) > 0.9999


def test_whisper_runs_on_the_gpu_too(tmp_path, windows, card):
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    small = {"d_model": 48, "encoder_ffn_dim": 96} if card.device == "cpu" else {}
    WhisperForConditionalGeneration(WhisperConfig(decoder_layers=1, **small)).save_pretrained(tmp_path)
    whisper = open_encoder(f"whisper:{tmp_path}")
    heard, expected = (
        CudaRuntime(whisper, "auto", card).hear(windows),
        open_runtime(whisper, "cpu", "float32").hear(windows),
    )
    assert agreement(heard.embeddings[:, 0], expected.embeddings[:, 0]) > 0.995


def test_birdnet_names_the_same_species_on_the_gpu(birdnet, card):
    """The second window is short, and so is filled on the host. The third is a tail, with two views to leave out."""
    clip = made_up_clip(0, 0)
    windows = [Window(clip, 32_000), Window(clip[:160_000], 32_000, duration_s=5), Window(clip, 32_000, 1, 8, 2)]
    encoder = open_encoder(birdnet)
    heard, expected = (
        CudaRuntime(encoder, "float32", card, 2).hear(windows),
        open_runtime(encoder, "cpu", "float32").hear(windows),
    )
    assert np.ptp(heard.logits) > 5
    np.testing.assert_allclose(expected.embeddings[2], np.tile(expected.embeddings[0, -1], (4, 1)), atol=1e-5)
    np.testing.assert_allclose(heard.logits, expected.logits, atol=0.05)


def test_no_window_is_lost_when_memory_runs_short_in_mid_run(tmp_path, windows):
    encoder = open_encoder(f"birdmae:{random_weights(tmp_path / 'weights', 96, 2, 2)}")
    runtime = CudaRuntime(encoder, "float32", card := HostCard())
    expected = runtime.hear(windows).embeddings[:, 0]
    card.room = 2
    assert agreement(runtime.hear(windows * 5).embeddings[:, 0], np.tile(expected, (5, 1))) > 0.9999
    assert runtime.batch_size < 64
    card.room = 0
    with pytest.raises(BioprofError, match="set the device to cpu"):
        runtime.hear(windows)


@needs_card
def test_a_real_card_is_chosen_and_its_batches_shrink_when_memory_is_short(tmp_path, windows):
    encoder = open_encoder(f"birdmae:{random_weights(tmp_path / 'weights')}")
    expected = open_runtime(encoder).hear(windows).embeddings[:, 0]
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1.0e9) / total)
    try:
        runtime = open_runtime(encoder)
        heard = runtime.hear(windows * 5)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert runtime.device == "cuda"
    assert runtime.batch_size < 64
    assert agreement(heard.embeddings[-len(windows) :, 0], expected) > 0.9999
