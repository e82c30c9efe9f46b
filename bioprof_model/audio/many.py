"""The windows of many files, decoded side by side."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.decoders import Decoders, decoder_count
from bioprof_model.audio.windows import Channel, Window, cut
from bioprof_model.errors import AudioError, UsageError
from bioprof_model.overlap import read_ahead

_AHEAD = 8


def windows_of_files(
    paths: Iterable[Path], hop_s: float, channel: Channel
) -> Iterator[tuple[Path, Window | AudioError | OSError]]:
    """In order. A file that can't be read to its end gives its error last."""
    decoders = Decoders()

    def read(path: Path) -> Iterator[tuple[Path, Window | AudioError | OSError]]:
        try:
            with open_audio(path) as audio:
                for window in cut(decoders.blocks(path, audio), audio.rate, hop_s=hop_s, channel=channel):
                    yield path, window
        except AudioError as error:
            yield path, AudioError(f"{path}: {error}", error.kind)
        except OSError as error:
            yield path, error
        except UsageError:
            raise
        except Exception as error:
            yield path, AudioError(f"{path}: {AudioError.unexpected(error)}", "unexpected")

    return read_ahead(map(read, paths), max(1, decoder_count()), _AHEAD)
