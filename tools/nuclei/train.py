"""Train the network, and write its weights in the form that the package ships.

    python -m tools.nuclei.train nuclei_training.zip weights.npz [--start WEIGHTS] [--steps N] ...

It uses a GPU if there is one. The defaults are those of the shipped weights' first stage.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from napari_segscope.segment.objects.training.unet import UNet, loss_of
from tools.nuclei.augmentation import Augmenter
from tools.nuclei.examples import load_tiles

WEIGHT_DECAY = 0.05
LONGEST_GRADIENT = 2.0
# The rate rises over this share of the steps, and falls to 0 over that share at the end.
RISE = 0.03
FALL = 0.7


def load_network(path):
    with np.load(path) as arrays:
        return UNet.of(arrays)


def train(network, augmenter, n_steps, rate):
    """Yield the loss of each step."""

    def share_of_rate(step):
        done = step / n_steps
        return min(done / RISE + 0.01, (1 - done) / FALL, 1)

    device = augmenter.device
    network.to(device, memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, share_of_rate)
    for _ in range(n_steps):
        batch = augmenter.draw()
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            outputs = network(batch.planes.contiguous(memory_format=torch.channels_last))
        loss = loss_of(outputs.float(), batch.flows, batch.inside, batch.counts)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), LONGEST_GRADIENT)
        optimiser.step()
        schedule.step()
        yield loss.item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=Path, help="the zip of images and labels")
    parser.add_argument("out", type=Path, help="the .npz file to write")
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--steps", type=int, default=19_220)
    parser.add_argument("--batch", type=int, default=64, help="patches a step")
    parser.add_argument("--side", type=int, default=160, help="of a patch; a multiple of 16")
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    torch.manual_seed(options.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tiles = load_tiles(options.images, device, options.seed)
    network = load_network(options.start) if options.start else UNet()
    augmenter = Augmenter(tiles, options.batch, options.side)
    losses = []
    for loss in train(network, augmenter, options.steps, options.rate):
        losses.append(loss)
        if len(losses) % 200 == 0:
            print(f"Step {len(losses)}: loss {sum(losses[-200:]) / 200:.3f}", flush=True)
            np.savez_compressed(options.out, **network.weights())
    np.savez_compressed(options.out, **network.weights())
    return losses


if __name__ == "__main__":
    main()
