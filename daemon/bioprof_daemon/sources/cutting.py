"""From an open file to the windows that its recording still lacks."""

from collections.abc import Callable, Iterator
from pathlib import Path

from bioprof_daemon.records import Recording
from bioprof_model.audio.decoders import Decoders
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.windows import Window, cut_by_time, parse_channel, resume_frame

Cutter = Callable[[Path, Audio, Recording], Iterator[list[Window]]]


def cut_here(
    path: Path, audio: Audio, recording: Recording, decoders: Decoders | None = None
) -> Iterator[list[Window]]:
    first, hop_s = recording.next_window, recording.hop_s
    start = resume_frame(first, audio.rate, hop_s)
    blocks = decoders.blocks(path, audio, start) if decoders else audio.blocks(start)
    return cut_by_time(blocks, audio.rate, hop_s, parse_channel(recording.channel), first)
