"""The published inference recipe: eager float32 in batches of 16, one Kaldi filterbank call a clip, first 5 s only.

Decoding and the head are left out, in its favour. Usage: baseline.py WEIGHTS_DIR [cpu|cuda]. Prints windows a second.
"""

import statistics
import sys
import timeit
from pathlib import Path

import torch
from torchaudio.compliance import kaldi

from bioprof_model.encoders import birdmae, vit


def spectrogram(clip):
    options = {"htk_compat": True, "window_type": "hanning", "num_mel_bins": birdmae.MEL_BINS}
    bank = kaldi.fbank(clip[None, :160_000], sample_frequency=32_000, **options)
    padding = bank.min().expand(birdmae.IMAGE_FRAMES - len(bank), birdmae.MEL_BINS)
    return (torch.cat([bank, padding]) - birdmae.MEAN) / (2 * birdmae.DEVIATION)


@torch.inference_mode()
def embed(network, clips):
    images = torch.stack([spectrogram(clip) for clip in clips])[:, None].to(network.pos_embed.device)
    tokens = network.patch_embed.proj(images).flatten(2).transpose(1, 2)
    tokens = torch.cat([network.cls_token.expand(len(clips), -1, -1), tokens], 1) + network.pos_embed
    for block in network.blocks:
        tokens = block(tokens, pool=False)
    return network.fc_norm(tokens[:, 1:].mean(1)).cpu()


if __name__ == "__main__":
    model = vit.load(Path(sys.argv[1]) / "model.safetensors").to(sys.argv[2] if sys.argv[2:] else "cpu")
    batch = 0.01 * torch.randn(16, 256_000)
    print(len(batch) / statistics.median(timeit.repeat(lambda: embed(model, batch), number=1, repeat=4)[1:]))
