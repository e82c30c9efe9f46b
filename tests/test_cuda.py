"""The GPU runtime. These need a card, but no download and no recordings."""

import numpy as np
import pytest
import soxr

from bioprof_model.audio.windows import Window
from bioprof_model.encoders import open_encoder
from bioprof_model.encoders.agreement import agreement
from bioprof_model.encoders.devices import open_runtime
from bioprof_model.machine import has_cuda
from inputs import made_up_clip, random_weights

pytestmark = pytest.mark.skipif(not has_cuda(), reason="no CUDA device")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return open_encoder(f"birdmae:{random_weights(tmp_path_factory.mktemp('cuda') / 'weights')}")


@pytest.fixture(scope="module")
def windows():
    rates = [32_000, 48_000, 44_100, 22_000, 192_000, 250_000, 8_000]
    whole = [Window(soxr.resample(made_up_clip(n, 0), 32_000, rate) + 0.02, rate) for n, rate in enumerate(rates * 2)]
    return [*whole, Window(made_up_clip(20, 0)[:96_000], 32_000, duration_s=3)]


def test_the_gpu_hears_what_the_cpu_does(encoder, windows):
    gpu, cpu = open_runtime(encoder), open_runtime(encoder, "cpu", "float32")
    heard, expected = gpu.hear(windows), cpu.hear(windows)
    assert (gpu.device, gpu.precision) == ("cuda", "float16")
    assert agreement(heard.embeddings[:, 0], expected.embeddings[:, 0]) > 0.999
    np.testing.assert_allclose(heard.profiles, expected.profiles, atol=0.1)


def test_a_window_is_heard_alike_in_any_batch(encoder, windows):
    runtime = open_runtime(encoder)
    first, second = runtime.start(windows * 6), runtime.start(windows[::-1])
    alone = np.concatenate([runtime.hear([window]).embeddings[:, 0] for window in windows])
    assert agreement(first().embeddings[-len(windows) :, 0], alone) > 0.9999
    assert agreement(second().embeddings[::-1, 0], alone) > 0.9999


def test_batches_shrink_when_memory_is_short(encoder, windows):
    import gc

    import torch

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
    assert runtime.batch_size < 64
    assert agreement(heard.embeddings[-len(windows) :, 0], expected) > 0.9999


def test_whisper_runs_on_the_gpu_too(tmp_path, windows):
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    WhisperForConditionalGeneration(WhisperConfig(decoder_layers=1)).save_pretrained(tmp_path)
    whisper = open_encoder(f"whisper:{tmp_path}")
    heard, expected = open_runtime(whisper).hear(windows), open_runtime(whisper, "cpu", "float32").hear(windows)
    assert agreement(heard.embeddings[:, 0], expected.embeddings[:, 0]) > 0.995
