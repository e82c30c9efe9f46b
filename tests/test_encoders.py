"""Each encoder against an independent implementation, and the fast paths against float32."""

import json
import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soxr
import torch
from safetensors.torch import load_file, save_file
from torchaudio.compliance import kaldi

import baseline
import running
from bioprof_model import BioprofError
from bioprof_model.audio import synthetic
from bioprof_model.audio.profile import measure
from bioprof_model.audio.windows import Window
from bioprof_model.encoders import birdmae, open_encoder
from bioprof_model.encoders.graphs import compile_graph, core
from bioprof_model.runtimes import quantise
from bioprof_model.runtimes.base import agreement
from bioprof_model.runtimes.cpu_plan import Files, plan
from bioprof_model.runtimes.cuda import CudaRuntime
from bioprof_model.runtimes.devices import open_runtime
from bioprof_model.support.arrays import unit
from inputs import made_up_clip, random_weights
from support import RATE, ROOT, calls, free_port, once, run, write
from test_cuda import HostCard

CLIPS = np.stack([made_up_clip(species, 0) for species in range(6)])
CLIPS -= CLIPS.mean(1, keepdims=True)
WINDOWS = [Window(clip, RATE) for clip in CLIPS]


def exact(spec):
    return open_runtime(open_encoder(spec), "cpu", "float32")


def test_the_filterbank_matches_torchaudios():
    clips = CLIPS + np.float32(0.03)
    options = {"sample_frequency": RATE, "num_mel_bins": 128, "window_type": "hanning", "htk_compat": True}
    expected = np.stack([kaldi.fbank(torch.from_numpy(clip[None]), **options) for clip in clips])
    np.testing.assert_allclose(birdmae.filterbank(clips), expected, atol=0.02)


def test_front_ends_give_the_same_for_tensors_as_for_arrays(tiny_encoder, whisper):
    for function in (
        open_encoder(tiny_encoder).features,
        whisper.features,
        lambda x: measure(x)[0],
        lambda x: measure(x)[1],
    ):
        np.testing.assert_allclose(function(torch.from_numpy(CLIPS)), function(CLIPS), atol=0.01)


def test_each_view_is_the_published_embedding_of_its_5_s(tiny_encoder):
    heard, network = exact(tiny_encoder).hear(WINDOWS).embeddings, open_encoder(tiny_encoder).network()
    views = [baseline.embed(network, torch.from_numpy(CLIPS[:, start * RATE :])).numpy() for start in (0, 3)]
    assert agreement(heard[:, 1], views[0]) > 0.9999
    assert agreement(heard[:, 2], views[1]) > 0.9999
    np.testing.assert_allclose(heard[:, 0], np.mean(views, 0), atol=1e-3)


def test_the_network_is_a_standard_transformer(tiny_encoder):
    block, tokens = open_encoder(tiny_encoder).network().blocks[0], torch.randn(2, 257, 96)
    standard = torch.nn.TransformerEncoderLayer(96, 2, 384, 0, "gelu", 1e-6, batch_first=True, norm_first=True)
    names = {"attn.qkv.": "self_attn.in_proj_", "attn.proj": "self_attn.out_proj", "mlp.fc": "linear"}
    weights = block.state_dict()
    for ours, theirs in names.items():
        weights = {name.replace(ours, theirs): value for name, value in weights.items()}
    standard.load_state_dict(weights)
    torch.testing.assert_close(block(tokens, pool=False), standard(tokens), atol=1e-4, rtol=0)


def test_a_call_in_the_last_two_seconds_is_heard(tiny_encoder):
    late = CLIPS[0].copy()
    late[6 * RATE :] += CLIPS[1, : 2 * RATE] - CLIPS[1, : 2 * RATE].mean()
    before, after = exact(tiny_encoder).hear([WINDOWS[0], Window(late, RATE)]).embeddings
    np.testing.assert_allclose(before[1], after[1], atol=1e-3)
    assert np.abs(before[0] - after[0]).max() > 0.02


def test_a_windows_result_does_not_depend_on_its_batch(tiny_encoder):
    runtime = open_runtime(open_encoder(tiny_encoder), "cpu")
    crowded = runtime.hear([Window(np.zeros(8 * RATE, np.float32), RATE), *WINDOWS]).embeddings
    np.testing.assert_array_equal(runtime.hear(WINDOWS[:1]).embeddings[0], crowded[1])


@pytest.mark.parametrize("change", ["missing", "extra"])
def test_weights_are_loaded_strictly(tmp_path, change):
    file = random_weights(tmp_path / "model", 64, 1, 2) / "model.safetensors"
    weights = {name: value.clone() for name, value in load_file(file).items()}
    weights.pop("norm.bias") if change == "missing" else weights.update(surplus=torch.zeros(1))
    save_file(weights, file)
    with pytest.raises(BioprofError, match=r"not a Bird-MAE model.*(norm.bias|surplus)"):
        exact(f"birdmae:{file.parent}")


def test_the_embedding_id_follows_the_weights_and_not_their_place(tmp_path, tiny_encoder):
    copy = shutil.copytree(tiny_encoder.partition(":")[2], tmp_path / "copy")
    other = random_weights(tmp_path / "other", 64, 1, 2)
    assert open_encoder(tiny_encoder).id == open_encoder(f"birdmae:{copy}").id != open_encoder(f"birdmae:{other}").id


@pytest.mark.skipif(platform.machine() != "x86_64", reason="8 bits have only been tried on x86")
@pytest.mark.parametrize("trained_norms", [False, True])
def test_8_bits_agree_with_float32(tmp_path, trained_norms):
    file = random_weights(tmp_path / "model", 192, 3, 3) / "model.safetensors"
    weights = {name: value.clone() for name, value in load_file(file).items()}
    save_file({k: v + 0.1 * torch.randn_like(v) * (trained_norms and ".norm" in k) for k, v in weights.items()}, file)
    encoder = open_encoder(f"birdmae:{file.parent}")
    graph, features = plan(encoder, "float32", None).graph, [encoder.features(clip[None]) for clip in CLIPS]
    rounded = quantise.quantise(core.read_model(graph), quantise.measure(graph, features, 2), narrow_sums=True)
    network = compile_graph(rounded, "f32", 1)
    embeddings = np.stack([network(own)[0].mean(0) for own in features])
    assert agreement(embeddings, exact(encoder.spec).hear(WINDOWS).embeddings[:, 0]) > 0.995


def test_8_bits_are_used_only_if_they_agree_with_float32(tmp_path):
    encoder = open_encoder(f"birdmae:{random_weights(tmp_path / 'model', 768, 2)}")
    clips = [*CLIPS, np.zeros(8 * RATE, np.float32), *synthetic.scenes(3, seed=2)]  # as the trainer adds to its own
    ranges = quantise.measure(plan(encoder, "float32", None).graph, [encoder.features(c[None]) for c in clips], 2)
    others = [Window(made_up_clip(species, 1), RATE) for species in range(10, 18)]
    reference = exact(encoder.spec).hear(others).embeddings[:, 0]
    fast, trial = (
        open_runtime(encoder, "cpu", ranges=ranges),
        json.loads(Files(encoder, ranges).int8_trial.read_bytes()),
    )
    assert trial["cosine"] > 0.99, "they are right, whether or not they are faster on this CPU"
    assert (fast.precision == "int8") == trial["chosen"]
    assert agreement(fast.hear(others).embeddings[:, 0], reference) > 0.99
    assert open_runtime(encoder, "cpu", ranges=ranges / 50).precision != "int8"
    assert json.loads(Files(encoder, ranges / 50).int8_trial.read_bytes())["cosine"] < 0.99


@pytest.mark.parametrize("instructions", ["AVX2", "AVX2_VNNI", "AVX512_CORE"])
def test_a_cpu_with_fewer_instructions_finds_a_path_that_is_right(inbox, state, bundle, monkeypatch, instructions):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", instructions)
    write(inbox / "a.wav", calls(0, 1, 300))
    assert [event.get("label") for event in once(inbox, state, bundle)] == ["species0", "species1", None]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is x86's")
def test_narrow_sums_keep_8_bits_right_without_vnni(tmp_path):
    """The limit on instructions is read once a process. Equal weights make the largest sums."""
    script = """
import numpy as np
from bioprof_model.encoders.graphs import compile_graph, ops, ov
from bioprof_model.runtimes.quantise import quantise
x = first = ops.parameter([1, 16, 64], np.float32)
for weight in (np.eye(64), np.ones((64, 64)), np.eye(64)):
    x = ops.add(ops.matmul(x, ops.constant(weight.astype("f")), False, True), np.zeros((1, 1, 64), "f"))
ranges = np.repeat(np.float32([[0], [1], [0.5]]), 64, 1)
for narrow_sums in (False, True):
    network = compile_graph(quantise(ov.Model([x], [first]), ranges, narrow_sums), "f32", 1)
    print(network(np.ones((1, 16, 64), "f"))[0].mean())
"""
    printed = running.output(sys.executable, "-c", script, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    wide, narrow = map(float, printed.split())
    assert narrow == pytest.approx(64, abs=0.5)
    assert wide < 50, "the test must be able to provoke an overflow"


def test_an_unreachable_hub_is_one_line_with_the_ways_out(tmp_path, corpus):
    offline = {
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
    }
    result = run("bioprof-train", "--data", corpus / "S1", "--out", tmp_path / "b", status=1, env=os.environ | offline)
    (line,) = (line for line in result.stderr.splitlines() if "huggingface" in line or "Traceback" in line)
    assert "--encoder birdmae:FOLDER" in line
    assert "--encoder whisper" in line


def test_preparing_and_running_an_encoder_sends_nothing(tmp_path, corpus):
    """Every Python process of a training run reports any look-up or connection, and any import of the telemetry."""
    (tmp_path / "sitecustomize.py").write_text(f"""
import sys
def hook(event, arguments):
    is_telemetry = event == "open" and "/openvino_telemetry/" in str(arguments[0])
    if is_telemetry or event in ("socket.connect", "socket.getaddrinfo"):
        print(event, arguments, file=open({str(tmp_path / "seen")!r}, "a"))
        raise OSError("refused by the test")
sys.addaudithook(hook)
""")
    env = {name: value for name, value in os.environ.items() if name != "CI"} | {"PYTHONPATH": str(tmp_path)}
    encoder = f"birdmae:{random_weights(tmp_path / 'model', 32, 1, 2)}"
    flags = ("--data", corpus / "S1", "--method", "paper", "--encoder", encoder, "--out", tmp_path / "b")
    run("bioprof-train", *flags, env=env | {"BIOPROF_CACHE_DIR": str(tmp_path / "cache")})
    assert not (tmp_path / "seen").exists()
    subprocess.run([sys.executable, "-c", "import openvino"], env=env, capture_output=True)
    assert (tmp_path / "seen").exists(), "the hook must be able to notice OpenVINO's own import"


def test_whisper_hears_what_transformers_would(whisper):
    from transformers import WhisperFeatureExtractor, WhisperModel

    low = list(soxr.resample(CLIPS.T, RATE, 16_000).T)
    features = WhisperFeatureExtractor(chunk_length=8)(low, sampling_rate=16_000, return_tensors="np").input_features
    np.testing.assert_allclose(whisper.features(CLIPS)[:, :77, 2:-2], features[:, :77, 2:-2], atol=0.02)
    encoder = WhisperModel.from_pretrained(whisper.weights.parent).encoder
    encoder.config.max_source_positions = 400
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:400])
    with torch.no_grad():
        block_3 = encoder(torch.from_numpy(whisper.features(CLIPS)), output_hidden_states=True).hidden_states[3]
    x = torch.nn.functional.layer_norm(block_3, [384])
    expected = torch.cat([x.mean(1), x.std(1), x.amax(1)], 1).numpy()
    assert agreement(exact("whisper").hear(WINDOWS).embeddings[:, 0], expected) > 0.9999


@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
@pytest.mark.parametrize("device", ["cpu", "the CPU in a card's place"])
def test_birdnet_hears_what_litert_would(birdnet, device):
    """A loud whistle at 14 kHz would show if the low band's step aliased."""
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(birdnet.partition(":")[2], experimental_preserve_all_tensors=True)
    model.allocate_tensors()
    (place,) = (t["index"] for t in model.get_tensor_details() if t["name"] == "model/GLOBAL_AVG_POOL/Mean")
    clip = CLIPS[0] + np.float32(0.1) * np.sin(np.arange(8 * RATE) * 2 * np.pi * 14_000 / RATE).astype(np.float32)
    runtime = exact(birdnet) if device == "cpu" else CudaRuntime(open_encoder(birdnet), "float32", HostCard(), 2)
    (heard,), ((peak, plain),), _, _ = runtime.hear([Window(clip, RATE)])
    for view, start in enumerate((0, 120_000, 240_000), 1):
        model.set_tensor(0, soxr.resample(clip, RATE, 48_000)[None, start : start + 144_000])
        model.invoke()
        np.testing.assert_allclose(heard[view], model.get_tensor(place)[0], atol=2e-3)
        np.testing.assert_allclose(
            plain[view - 1], model.get_tensor(model.get_output_details()[0]["index"])[0], atol=0.02
        )
    assert (peak > plain).mean() > 0.9


def test_another_file_is_not_taken_for_birdnet(birdnet):
    with pytest.raises(BioprofError, match="not BirdNET"):
        open_encoder(f"birdnet:{ROOT / 'README.md'}")


def test_real_bird_mae_matches_upstreams_own_code():
    """The only place where the hub's code is run. BioPROF itself never runs it."""
    from transformers import AutoConfig, AutoFeatureExtractor, AutoModel

    try:
        name = (encoder := open_encoder("birdmae")).spec.partition(":")[2]
    except BioprofError:
        pytest.skip("Bird-MAE's weights can't be fetched")
    if not os.environ.get("BIOPROF_TEST_REMOTE_CODE"):
        pytest.skip("set BIOPROF_TEST_REMOTE_CODE=1 to run Bird-MAE's code from the hub")
    pinned = {"trust_remote_code": True, "revision": encoder.revision}
    extract, config = (kind.from_pretrained(name, **pinned) for kind in (AutoFeatureExtractor, AutoConfig))
    model = AutoModel.from_config(config, trust_remote_code=True, code_revision=encoder.revision)
    model.load_state_dict(load_file(encoder.weights))  # upstream's `from_pretrained` fails under transformers 5
    with torch.no_grad():
        outputs = [model.eval()(extract(torch.from_numpy(clip[None, : 5 * RATE]))) for clip in CLIPS]
    expected = torch.cat([getattr(output, "last_hidden_state", output) for output in outputs]).numpy()
    assert (unit(exact("birdmae").hear(WINDOWS).embeddings[:, 1]) * unit(expected)).sum(1).min() > 0.9999
