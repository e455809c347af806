"""Train the network, and write its weights in the form that the package ships.

    python -m tools.nuclei.train nuclei_training.zip weights.npz [--start WEIGHTS] [--steps N] ...

It uses a GPU if there is one. The defaults are those of the shipped weights' first stage.
"""

import argparse
from pathlib import Path

import torch
from torch.nn import functional

from napari_segscope.segment.objects.nuclei.network import FLOW_LENGTH
from tools.nuclei.augmentation import Augmenter
from tools.nuclei.examples import load_tiles
from tools.nuclei.network import UNet, load_weights, save_weights

WEIGHT_DECAY = 0.05
LONGEST_GRADIENT = 2.0
# The rate rises over this share of the steps, and falls to 0 over that share at the end.
RISE = 0.03
FALL = 0.7


def loss_of(outputs, batch):
    of_flows = ((outputs[:, :2] - FLOW_LENGTH * batch.flows) ** 2).mean(1, keepdim=True) / 2
    of_odds = functional.binary_cross_entropy_with_logits(
        outputs[:, 2:], batch.inside, reduction="none"
    )
    return ((of_flows + of_odds) * batch.counts).sum() / batch.counts.sum().clamp(min=1)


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
        loss = loss_of(outputs.float(), batch)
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
    network = load_weights(UNet(), options.start) if options.start else UNet()
    augmenter = Augmenter(tiles, options.batch, options.side)
    losses = []
    for loss in train(network, augmenter, options.steps, options.rate):
        losses.append(loss)
        if len(losses) % 200 == 0:
            print(f"Step {len(losses)}: loss {sum(losses[-200:]) / 200:.3f}", flush=True)
            save_weights(network, options.out)
    save_weights(network, options.out)
    return losses


if __name__ == "__main__":
    main()
