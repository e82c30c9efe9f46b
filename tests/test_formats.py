"""Other containers, and files whose headers are wrong."""

import struct
import subprocess

import numpy as np
import pytest

from bioprof_daemon.records import iso
from bioprof_model.audio.decode import open_audio
from support import RATE, calls, chunk, need, once, pcm, query, wav_bytes

AUDIO = pcm(calls(0))
STAMP = chunk(b"guan", b"Timestamp: 2023-08-14T19:05:41+09:30")


def encode(path, *options):
    subprocess.run([need("ffmpeg"), "-v", "error", "-i", "-", *options, path], input=wav_bytes(AUDIO), check=True)
    return path


def read(path):
    with open_audio(path) as audio:
        return np.concatenate(list(audio.blocks())), audio


def test_what_the_decoder_reads_is_analysed_with_its_own_time(inbox, state, bundle):
    suffixes = ["aiff", "aac", "WMA", "mp4", "wv", "w64", "caf", "au", "mka", "webm", "tta", "ac3"]
    for number, suffix in enumerate(suffixes):
        encode(inbox / f"a.{suffix}", "-af", f"volume={1 - number / 50}")
    encode(inbox / "memo.m4a", "-metadata", "creation_time=2023-08-14T19:05:41Z")
    encode(
        inbox / "bar.flac", "-metadata", "RecordingStart=2023-08-14T19:05:41+0930", "-metadata", "SensorUid=00000077"
    )
    data = encode(inbox / "adpcm.wav", "-c:a", "adpcm_ms").read_bytes() + STAMP
    (inbox / "adpcm.wav").write_bytes(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:])
    once(inbox, state, bundle, "--timezone", "UTC-3")
    assert query(state, "SELECT outcome, round(analysed_s), reason FROM recordings") == [("done", 8, None)] * 15
    dated = query(
        state, "SELECT time_source, start, utc_offset_s, recorder FROM recordings WHERE time_source != 'mtime'"
    )
    assert {source: (iso(start, offset), recorder) for source, start, offset, recorder in dated} == {
        "created": ("2023-08-14T16:05:41-03:00", "inbox"),
        "frontier": ("2023-08-14T19:05:41+09:30", "00000077"),
        "guano": ("2023-08-14T19:05:41+09:30", "inbox"),
    }


@pytest.mark.parametrize("claimed", [0, 44, len(AUDIO) // 2, len(AUDIO)])
@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\1\2" + bytes(130)])
def test_a_wav_is_whole_behind_a_tag_or_a_wrong_data_size(tmp_path, claimed, tag):
    data = bytearray(wav_bytes(AUDIO, after=STAMP))
    struct.pack_into("<I", data, 40, claimed)
    (tmp_path / "a.wav").write_bytes(tag + data)
    samples, audio = read(tmp_path / "a.wav")
    assert (samples.tobytes(), audio.chunks[b"guan"]) == (AUDIO, STAMP[8:])


def test_a_flac_is_whole_without_block_sizes_or_when_joined_or_restarted(tmp_path):
    data = encode(path := tmp_path / "a.flac").read_bytes()
    once_over, frames = read(path)[0], data[data.index(b"\xff\xf8", 8000) :]
    assert len(once_over) == 8 * RATE
    for faulty, times in ((data[:8] + bytes(4) + data[12:], 1), (data * 3, 3), (data + frames, 2)):
        path.write_bytes(faulty)
        np.testing.assert_array_equal(read(path)[0], np.tile(once_over, (times, 1)))
