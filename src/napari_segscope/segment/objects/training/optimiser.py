"""Gradient descent on all the network's weights, with its batch normalisation frozen.

The constants were chosen by hand.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.segment.objects.training.patches import Patches
from napari_segscope.segment.objects.training.unet import UNet, loss_of

# Each step takes this many patches.
_PATCHES = 4
# Each thread takes this many patches at once. PyTorch's own threads gain little on such small
# arrays, and would make the weights depend on the number of threads.
_CHUNK = 2
# The learning rate rises over this fraction of the steps, and then falls to 0.
_WARM_UP_FRACTION = 0.08
# Gradients are clipped to this norm.
_MAX_GRADIENT_NORM = 2.0
# The first step has this fraction of the highest learning rate.
_FIRST_RATE = 0.05
# In each step, Adam's running means of the gradient and of its square decay by these factors.
_BETAS = 0.9, 0.99


class Optimiser:
    """Runs `n_steps` steps of Adam in all, over one or more calls of `run`."""

    def __init__(self, weights: Mapping[str, Array], n_steps: int, highest_rate: float) -> None:
        # A few small patches would spoil the statistics that the normalisation has learnt.
        self._network = UNet.of(weights).eval()
        self._network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._parameters = list(self._network.parameters())
        self._adam = torch.optim.Adam(self._parameters, betas=_BETAS, fused=True)
        self._n_steps = n_steps
        self._highest_rate = highest_rate
        self._n_taken = 0
        # bfloat16 is quicker on a processor that supports it, and far slower on any other. Earlier
        # releases of PyTorch lack `get_capabilities`, and then it is not used.
        capabilities: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
        self._has_bfloat16 = any(capabilities.get(each) for each in ("avx512_bf16", "amx_bf16"))

    def run(self, patches: Patches, until: float) -> dict[str, Array]:
        """Go on until this share of all the steps is taken, and return the weights."""
        with _one_thread():
            while self._n_taken < round(until * self._n_steps):
                done = self._n_taken / self._n_steps
                progress.report("Training", done)
                rising = done / _WARM_UP_FRACTION + _FIRST_RATE
                falling = (1 - done) / (1 - _WARM_UP_FRACTION)
                self._step(patches, min(rising, falling) * self._highest_rate)
                self._n_taken += 1
        return self._network.weights()

    def _step(self, patches: Patches, rate: float) -> None:
        by_chunk = run_chunks(partial(self._gradients, patches), _PATCHES, _CHUNK)
        for parameter, first, *others in zip(self._parameters, *by_chunk, strict=True):
            parameter.grad = sum(others, first)
        torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()

    def _gradients(self, patches: Patches, start: int, stop: int) -> tuple[Tensor, ...]:
        torch.set_num_threads(1)
        batch = patches.draw(stop - start, np.random.default_rng([self._n_taken, start]))
        with torch.enable_grad():
            with torch.autocast("cpu", torch.bfloat16, enabled=self._has_bfloat16):
                outputs = self._network(batch.inputs.contiguous(memory_format=torch.channels_last))
            loss = loss_of(outputs.float(), batch.flows, batch.inside, batch.is_known)
            return torch.autograd.grad(loss * (stop - start) / _PATCHES, self._parameters)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Limit PyTorch to one thread, and restore the number afterwards for other code."""
    earlier = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(earlier)
