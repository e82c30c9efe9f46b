"""Decoding and windows."""

import struct
import subprocess

import av
import numpy as np
import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

from bioprof_model import AudioError
from bioprof_model.audio import WINDOW_SAMPLES, resampling
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.windows import as_floats, cut, cut_by_time, fill, resume_frame
from support import RATE, calls, chunk, comment, need, pcm, wav_bytes, write

SOUND = calls(0, 1)[: 10 * RATE]


def decode(path, start=0):
    with open_audio(path) as audio:
        return as_floats(np.concatenate(list(audio.blocks(start)))), audio


def tone(rate, seconds=10):
    return (0.5 * np.sin(2 * np.pi * 1000 * np.arange(seconds * rate) / rate)).astype(np.float32)


def assert_is_the_tone(path):
    with open_audio(path) as audio:
        windows = list(cut(audio.blocks(), audio.rate))
    assert [window.offset_s for window in windows] == [0, 8]
    assert windows[1].duration_s == pytest.approx(2, abs=0.06)
    assert np.abs(np.fft.rfft(windows[0].at_32_khz())).argmax() == 8 * 1000
    assert windows[0].at_32_khz().std() == pytest.approx(0.5 / np.sqrt(2), rel=0.06)


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_every_sample_format_reads_as_libsndfile_reads_it(tmp_path, container, subtype):
    import soundfile

    path = write(tmp_path / "a.wav", np.stack([SOUND, -SOUND / 2], 1), format=container, subtype=subtype)
    samples, audio = decode(path, start=777)
    np.testing.assert_allclose(samples, soundfile.read(path, start=777)[0], atol=1e-7)
    assert samples.dtype == np.float32
    assert not audio.flaw


@pytest.mark.parametrize(
    ("name", "rate", "channels", "options"),
    [
        *[("a.wav", rate, 1, {}) for rate in (8_000, 22_000, 44_100, 384_000)],
        *[("a.wav", 48_000, 6, {}), ("a.wav", 8_000, 1, {"subtype": "ULAW"}), ("a.flac", 96_000, 2, {})],
        *[("a.mp3", 44_100, 2, {}), ("a.ogg", 22_050, 1, {}), ("wrong.wav", 48_000, 1, {"format": "FLAC"})],
    ],
)
def test_any_format_and_rate_becomes_32_khz(tmp_path, name, rate, channels, options):
    assert_is_the_tone(write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, **options))


def test_m4a_needs_no_system_ffmpeg(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with av.open(tmp_path / "a.m4a", "w") as container:
        stream = container.add_stream("aac", 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(48_000)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert_is_the_tone(tmp_path / "a.m4a")


@given(st.integers(0, 40_000), st.integers(50, 20_000), st.sampled_from([1, 2.5, 4, 8]), st.integers(0, 5))
def test_all_audio_is_heard_however_it_is_split_or_resumed(frames, block, hop_s, first):
    rate, ramp = 1000, np.arange(frames, dtype=np.float32)[:, None]

    def windows(first):
        rest = ramp[resume_frame(first, rate, hop_s) :]
        blocks = (rest[start : start + block] for start in range(0, len(rest), block))
        return [(w.index, w.offset_s, w.audio.tolist()) for (w,) in cut_by_time(blocks, rate, hop_s, "mix", first)]

    whole = windows(0)
    heard = {sample for _, _, samples in whole for sample in samples}
    assert heard == set(range(len(heard)))
    assert frames - len(heard) < 0.05 * rate
    assert [offset_s for _, offset_s, _ in whole] == [n * hop_s for n in range(len(whole))]
    assert first >= len(whole) or windows(first) == whole[first:]


@given(st.integers(1600, WINDOW_SAMPLES))
def test_a_short_window_is_filled_with_its_own_sound(length):
    filled = fill(SOUND[:length])
    assert len(filled) == WINDOW_SAMPLES
    np.testing.assert_array_equal(filled[: length * 3 // 4], SOUND[: length * 3 // 4])


def test_a_channel_can_be_chosen_where_mixing_would_cancel_the_call():
    stereo = np.stack([SOUND, -SOUND], 1)
    assert not next(cut([stereo], RATE)).audio.any()
    assert [window.channel for window in cut([stereo], RATE, channel="each")] == [1, 2, 1, 2]
    np.testing.assert_array_equal(next(cut([stereo], RATE, channel=2)).audio, -SOUND[:WINDOW_SAMPLES])
    with pytest.raises(AudioError, match="channel 3"):
        next(cut([stereo], RATE, channel=3))


@pytest.mark.parametrize(
    ("claimed", "flaw"), [(0, "salvaged"), (64_000, "salvaged"), (2**31 - 1, "truncated"), (2**21, "truncated")]
)
def test_audio_behind_a_wrong_header_is_read(tmp_path, claimed, flaw):
    (tmp_path / "a.wav").write_bytes(wav_bytes(pcm(SOUND), claimed=claimed))
    samples, audio = decode(tmp_path / "a.wav")
    np.testing.assert_allclose(samples[:, 0], SOUND, atol=1e-4)
    assert audio.flaw.startswith(flaw)


@pytest.mark.parametrize("pad", [True, False])
def test_metadata_after_the_audio_is_not_taken_for_audio(tmp_path, pad):
    trailer = chunk(b"guan", b"odd", pad) + chunk(b"wamd", b"x" * 5000)
    (tmp_path / "a.wav").write_bytes(wav_bytes(pcm(SOUND), after=trailer))
    samples, audio = decode(tmp_path / "a.wav")
    assert (len(samples), audio.chunks[b"guan"], len(audio.chunks[b"wamd"]), audio.flaw) == (
        len(SOUND),
        b"odd",
        5000,
        "",
    )


@pytest.mark.parametrize("name", ["20240501_050000T.WAV", "renamed.wav"])
def test_a_triggered_file_keeps_its_true_times(tmp_path, name):
    header = comment("Recorded at 05:00:00 01/05/2024 (UTC) by AudioMoth. Amplitude threshold was 1%.")
    lead = (-len(wav_bytes(b"", before=header)) % 512 + 5120) // 2
    marker = struct.pack("<256h", *(1 if 2500 >> bit & 1 else -1 for bit in range(32)), *[0] * 224)
    (tmp_path / name).write_bytes(wav_bytes(pcm(SOUND[:lead]) + marker + pcm(SOUND), before=header))
    expected = np.concatenate([SOUND[:lead], np.zeros(2500 * 256), SOUND])
    for start in (0, 300_000, 700_000):
        np.testing.assert_allclose(decode(tmp_path / name, start)[0][:, 0], expected[start:], atol=1e-4)


def test_samples_that_are_not_numbers_become_silence(tmp_path):
    samples, audio = decode(write(tmp_path / "a.wav", np.append(SOUND, [np.nan, np.inf]), subtype="FLOAT"))
    assert audio.repaired
    np.testing.assert_array_equal(samples[:, 0], np.append(SOUND, [0, 0]))


def test_a_damaged_flac_keeps_its_later_times(tmp_path):
    path = write(tmp_path / "a.flac", SOUND)
    data = path.read_bytes()
    path.write_bytes(data[:100_000] + bytes(20_000) + data[120_000:])
    samples, audio = decode(path)
    assert audio.flaw.startswith("damaged")
    np.testing.assert_allclose(samples[8 * RATE :, 0], SOUND[8 * RATE :], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.wav", b"", "empty"),
        ("a.wav", bytes(131_072), "nul_filled"),
        ("a.W4V", b"RIFF", "unsupported"),
        ("a.mp3", b"not audio" * 99, "unreadable"),
        ("a.m4a", b"ffconcat version 1.0\nfile other.wav\n", "unreadable"),
        ("a.wav", wav_bytes(pcm(SOUND), rate=1), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_kind(tmp_path, name, data, kind):
    write(tmp_path / "other.wav", SOUND)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(AudioError) as caught:
        decode(tmp_path / name)
    assert caught.value.kind == kind


@given(st.sampled_from(["wav", "flac", "ogg", "mp3"]), st.integers(0, 90), st.binary(min_size=1, max_size=8))
def test_a_corrupt_header_gives_finite_audio_or_a_reason(tmp_path_factory, suffix, at, junk):
    path = write(tmp_path_factory.mktemp("corrupt") / f"a.{suffix}", SOUND[:RATE])
    data = path.read_bytes()
    path.write_bytes(data[:at] + junk + data[at + len(junk) :])
    try:
        with open_audio(path) as audio:
            assert all(np.isfinite(window.at_32_khz()).all() for window in cut(audio.blocks(), audio.rate))
    except AudioError as error:
        assert error.kind in AudioError.KINDS


@pytest.mark.parametrize("rate", [8_000, 22_050, 44_100, 48_000, 192_000])
def test_the_gpus_resampler_is_soxs(rate):
    noise = np.random.default_rng(0).standard_normal(8 * rate, np.float32)
    np.testing.assert_allclose(
        resampling.resample(torch.from_numpy(noise[None]), rate)[0, 8:], soxr.resample(noise, rate, RATE)[8:], atol=2e-3
    )


@pytest.mark.parametrize("suffix", ["flac", "mp3", "ogg", "m4a"])
def test_a_latin_1_tag_does_not_stop_a_file(tmp_path, suffix):
    path = tmp_path / f"tagged.{suffix}"
    subprocess.run([need("ffmpeg"), "-f", "lavfi", "-i", "sine=d=1", "-metadata", b"artist=Jos\xe9", path], check=True)
    with open_audio(path) as audio:
        assert audio.chunks[b"IART"] == b"Jos\xe9"
        assert sum(map(len, audio.blocks())) == pytest.approx(audio.rate, rel=0.05)


def test_a_short_recording_repeats_only_its_end_if_the_encoder_asks():
    ramp = np.arange(5 * RATE, dtype=np.float32) / RATE
    assert fill(ramp)[5 * RATE + 8000] == pytest.approx(0.25, abs=0.03)
    assert fill(ramp, loop_s=3.75)[5 * RATE + 8000] == pytest.approx(1.5, abs=0.03)
    np.testing.assert_array_equal(fill(ramp[: 3 * RATE], loop_s=3.75), fill(ramp[: 3 * RATE]))
