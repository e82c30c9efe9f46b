"""The first three quarters of Whisper's encoder, pooled over time."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from bioprof_model.audio import WINDOW_S
from bioprof_model.errors import BioprofError

_POSITIONS_PER_S = 50
_SPANS_S = ((0, WINDOW_S), (0, 5), (3, WINDOW_S))
_PREFIX = "model.encoder."


class PooledWhisper(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        try:
            config = WhisperConfig.from_json_file(folder / "config.json")
            config._attn_implementation = "sdpa"
            config.num_mel_bins = 80
            with torch.device("meta"):
                encoder = WhisperEncoder(config)
            with safe_open(folder / "model.safetensors", "pt") as file:
                names = [name for name in list(file.keys()) if name.startswith(_PREFIX)]
                weights = {name.removeprefix(_PREFIX): file.get_tensor(name) for name in names}
            encoder.load_state_dict(weights, strict=True, assign=True)
        except (ValueError, RuntimeError, SafetensorError) as error:
            reason = " ".join(str(error).split())[:300]
            raise BioprofError(f"{folder} is not an 80-band Whisper model ({reason}); download it again") from error
        self.conv1, self.conv2, self.positions = encoder.conv1, encoder.conv2, encoder.embed_positions
        self.layers = encoder.layers[: len(encoder.layers) * 3 // 4]  # the last blocks specialise in speech
        self.float().eval().requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        """[windows, 80, 800] -> [windows * 3, 3 * width]: the whole window, then each view."""
        x = functional.gelu(self.conv2(functional.gelu(self.conv1(features)))).transpose(1, 2)
        x = x + self.positions.weight[: WINDOW_S * _POSITIONS_PER_S]
        for layer in self.layers:
            x = layer(x, None)
        x = functional.layer_norm(x, [self.conv2.out_channels]).float()
        spans = [x[:, start * _POSITIONS_PER_S : end * _POSITIONS_PER_S] for start, end in _SPANS_S]
        pooled = [torch.cat([span.mean(1), span.std(1), span.amax(1)], 1) for span in spans]
        return torch.stack(pooled, 1).flatten(0, 1)
