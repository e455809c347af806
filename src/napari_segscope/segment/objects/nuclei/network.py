"""Running the network on onnxruntime, a tile at a time.

The graph is stored apart from the weights. These are float16 arrays under PyTorch's names, so
PyTorch can train them further, and the same graph runs the result without it.
"""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from itertools import pairwise, product
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from napari_segscope.core import pool, progress
from napari_segscope.core.parameters import Array

GRAPH = Path(__file__).with_name("graph.onnx")
WEIGHTS = Path(__file__).with_name("weights.npz")

# A flow that the network is sure of has this length.
FLOW_LENGTH = 5.0
# One call takes about this many pixels at most, so that a run can be cancelled between two.
PIXELS_AT_ONCE = 768**2

# The network halves its input four times.
_STRIDE = 16
# Pixels that are further away than this many pixels hardly change an output.
_HALO = 48


class Network:
    """The graph with one set of weights. Its outputs are the same at every thread count."""

    def __init__(self, weights: Mapping[str, Array], n_callers: int = 1) -> None:
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self._n_callers = n_callers
        self._session: Any = None
        self._n_threads = 0
        self._lock = Lock()

    @cached_property
    def for_two_callers(self) -> "Network":
        """Return the same network, for two threads that keep calling it at the same time."""
        return Network(self._weights, n_callers=2)

    def predict(self, planes: Array) -> Array:
        """Map (n, 4, height, width) planes of red, green, blue and clicks to (n, 3, ...) outputs.

        The outputs are the flows along rows and along columns, and the log odds of a nucleus.
        """
        count, _, height, width = planes.shape
        outputs = np.empty((count, 3, height, width), np.float32)
        tallest = max(math.isqrt(PIXELS_AT_ONCE), PIXELS_AT_ONCE // width)
        widest = PIXELS_AT_ONCE // min(height, tallest)
        tiles = list(product(_tile_ranges(height, tallest), _tile_ranges(width, widest)))
        for index, (rows, columns) in enumerate(tiles):
            progress.report("Running the network", index / len(tiles))
            top = max(rows.start - _HALO, 0)
            left = max(columns.start - _HALO, 0)
            tile = planes[..., top : rows.stop + _HALO, left : columns.stop + _HALO]
            own_rows = slice(rows.start - top, rows.stop - top)
            own_columns = slice(columns.start - left, columns.stop - left)
            outputs[..., rows, columns] = self._run(tile)[..., own_rows, own_columns]
        return outputs

    def _run(self, planes: Array) -> Array:
        padding = [(0, 0), (0, 0), *((0, -side % _STRIDE) for side in planes.shape[2:])]
        padded = np.ascontiguousarray(np.pad(planes, padding, mode="edge"))
        outputs: Array = self._current_session().run(None, {"planes": padded})[0]
        return outputs

    def _current_session(self) -> Any:
        # Each caller's thread works too, and more threads than cores slow the network down.
        n_threads = max(pool.thread_count() - (self._n_callers - 1), 1)
        with self._lock:
            if self._n_threads != n_threads:
                self._session = _open_session(self._weights, n_threads)
                self._n_threads = n_threads
            return self._session


@cache
def shipped_weights() -> Mapping[str, Array]:
    """Return the weights that ship with the package. They are cached, and must not be changed."""
    with np.load(WEIGHTS) as arrays:
        return dict(arrays)


@cache
def shipped_network() -> Network:
    """Return the network with the shipped weights, which were trained on nuclei."""
    return Network(shipped_weights())


def _tile_ranges(length: int, longest: int) -> Iterator[slice]:
    """Divide a side into parts that fit with their halos and start at multiples of the stride."""
    count = 1 if length <= longest else math.ceil(length / (longest - 2 * _HALO))
    starts = (length * index // count // _STRIDE * _STRIDE for index in range(count))
    return (slice(start, stop) for start, stop in pairwise([*starts, length]))


def _open_session(weights: Mapping[str, Array], n_threads: int) -> Any:
    # onnxruntime reports its use to its makers unless this is set before it is loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    # Threads that spin between two calls would take the cores from our own.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
    options.add_external_initializers(list(weights), values)
    return onnxruntime.InferenceSession(GRAPH.read_bytes(), options, ["CPUExecutionProvider"])
