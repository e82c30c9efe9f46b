"""Bird-MAE's network: a pre-norm vision transformer over a 512 x 128 spectrogram."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from bioprof_model.encoders.birdmae_shape import IMAGE_FRAMES, MEL_BINS
from bioprof_model.errors import BioprofError

PATCH = 16
_FIXED = {
    "img_size_x": IMAGE_FRAMES,
    "img_size_y": MEL_BINS,
    "patch_size": PATCH,
    "in_chans": 1,
    "qkv_bias": True,
    "qk_norm": False,
    "init_values": None,
    "global_pool": "mean",
}


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        return self.proj(functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, hidden)
        self.fc2 = nn.Linear(hidden, width)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, eps: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps)
        self.attn = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width, eps)
        self.mlp = Mlp(width, hidden)

    def forward(self, x: Tensor, pool: bool) -> Tensor:
        x = x + self.attn(self.norm1(x))
        hidden = functional.gelu(self.mlp.fc1(self.norm2(x)))
        if pool:  # What remains is linear, so averaging the patch tokens now gives the same result for less work.
            x, hidden = x[:, 1:].mean(1), hidden[:, 1:].mean(1)
        return x + self.mlp.fc2(hidden)


class PatchEmbed(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(1, width, PATCH, PATCH)

    def forward(self, image: Tensor) -> Tensor:
        patches = image.reshape(-1, IMAGE_FRAMES // PATCH, PATCH, MEL_BINS // PATCH, PATCH).transpose(2, 3)
        return functional.linear(patches.flatten(3).flatten(1, 2), self.proj.weight.flatten(1), self.proj.bias)


class VisionTransformer(nn.Module):
    def __init__(self, width: int, depth: int, heads: int, hidden: int, eps: float) -> None:
        super().__init__()
        self.patch_embed = PatchEmbed(width)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + IMAGE_FRAMES * MEL_BINS // PATCH**2, width))
        self.blocks = nn.ModuleList(Block(width, heads, hidden, eps) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps)  # in the file, but unused with mean pooling
        self.fc_norm = nn.LayerNorm(width, eps)

    def forward(self, image: Tensor) -> Tensor:
        """[views, 1, 512, 128] -> [views, width]."""
        x = self.patch_embed(image)
        x = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), x], 1) + self.pos_embed
        for block in self.blocks:
            x = block(x, pool=block is self.blocks[-1])
        return self.fc_norm(x)


def load(weights: Path) -> VisionTransformer:
    """Build the network that the config.json beside `weights` describes. Every tensor must match."""
    try:
        config = json.loads(weights.with_name("config.json").read_bytes())
        for name, value in _FIXED.items():
            if config.get(name, value) != value:
                raise ValueError(f"{name} is {config[name]!r}, not {value!r}")
        width, eps = config["embed_dim"], config.get("norm_layer_eps", 1e-6)
        with torch.device("meta"):
            hidden = int(width * config.get("mlp_ratio", 4))
            network = VisionTransformer(width, config["depth"], config["num_heads"], hidden, eps)
        network.load_state_dict(load_file(weights), strict=True, assign=True)
    except (KeyError, ValueError, RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:300]
        raise BioprofError(f"{weights.parent} is not a Bird-MAE model ({reason}); download it again") from error
    return network.float().eval().requires_grad_(False)
