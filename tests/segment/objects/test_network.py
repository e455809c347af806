"""Running the network, and what follows it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import metrics
from napari_segscope.segment.objects.nuclei import network
from napari_segscope.segment.objects.nuclei.candidates import Candidates
from napari_segscope.segment.objects.nuclei.field import Field
from tests.segment.objects.scenes import NUCLEI


def perfect_field(truth):
    """Unit flows straight towards each object's middle."""
    places = np.indices(truth.shape)
    middles = np.array(ndimage.center_of_mass(truth > 0, truth, range(1, truth.max() + 1)))
    offsets = (np.moveaxis(middles[truth - 1], -1, 0) - places) * (truth > 0)
    flows = offsets / np.linalg.norm(offsets, axis=0).clip(1)
    return Field(flows.astype(np.float32), np.where(truth > 0, 8, -8).astype(np.float32), 1.0)


@pytest.mark.parametrize("shape", [(1, 90, 120), (30, 40, 50)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_perfect_flows_give_back_touching_objects(shape, seed):
    random = np.random.default_rng(seed)
    seeds = np.zeros(shape, int)
    grid = np.argwhere(np.ones(np.array(shape) // 14 + (np.array(shape) == 1), bool))
    middles = (14 * grid + random.integers(5, 9, grid.shape)) % shape
    seeds[*middles.T] = np.arange(1, len(middles) + 1)
    distances, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    truth = seeds[*nearest] * (distances < 8)
    found = Candidates.of(perfect_field(truth))
    labels = found.paint(found.chosen(), np.ones(shape, bool))
    np.testing.assert_array_equal(labels > 0, truth > 0)
    assert len(np.unique(np.stack([labels, truth]).reshape(2, -1), axis=1).T) == truth.max() + 1
    assert metrics.object_f1(labels, truth) == 1


def test_tiles_leave_no_seams(monkeypatch):
    planes = np.zeros((1, 4, 384, 379), np.float32)
    planes[0, :3] = NUCLEI.image[:, :379] / NUCLEI.image.max()
    whole = network.shipped_network().predict(planes)
    monkeypatch.setattr(network, "PIXELS_AT_ONCE", 224**2)
    tiled = network.shipped_network().predict(planes)
    assert np.mean((tiled[0, 2] > 0) != (whole[0, 2] > 0)) < 0.0005
    assert np.abs(tiled - whole)[0, :2].mean() < 0.01


def test_the_weights_ship_once_as_float16_in_under_3_mb():
    with np.load(network.WEIGHTS) as arrays:
        assert {array.dtype for array in arrays.values()} == {np.dtype(np.float16)}
        assert 0.9e6 < sum(array.size for array in arrays.values()) < 1.2e6
    assert network.WEIGHTS.stat().st_size + network.GRAPH.stat().st_size < 2.2e6


def test_it_runs_without_pytorch_on_our_threads_and_reports_to_nobody():
    program = """
import os, sys
from napari_segscope import samples, segment, set_threads
from napari_segscope.segment.objects.nuclei.network import shipped_network
assert "onnxruntime" not in sys.modules
set_threads(1)
segment.nuclei(samples.nuclei_phantom().image[:64, :64])
assert shipped_network()._current_session().get_session_options().intra_op_num_threads == 1
assert "torch" not in sys.modules
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)
