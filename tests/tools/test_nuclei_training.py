"""The network's definition and its training, in a few steps on the CPU."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from napari_segscope.segment.objects.nuclei import network as shipped
from napari_segscope.segment.objects.nuclei.network import GRAPH, WEIGHTS, Network
from tests.segment.objects.scenes import NUCLEI, section

torch = pytest.importorskip("torch", reason="pip install --group train")

from napari_segscope.segment.objects.training.unet import UNet, loss_of  # noqa: E402
from tools.nuclei import examples, export, train  # noqa: E402
from tools.nuclei.augmentation import Augmenter  # noqa: E402


def assert_runs_as_in_pytorch(path):
    planes = np.random.default_rng(0).random((2, 4, 48, 64), np.float32)
    with torch.no_grad():
        expected = train.load_network(path).eval()(torch.from_numpy(planes)).numpy()
    with np.load(path) as arrays:
        np.testing.assert_allclose(Network(arrays).predict(planes), expected, atol=2e-3, rtol=1e-3)


def test_the_shipped_graph_is_this_network():
    assert_runs_as_in_pytorch(WEIGHTS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_exported_graph_holds_no_weights(monkeypatch, tmp_path):
    path = tmp_path / GRAPH.name
    path.write_bytes(export.graph_of(train.load_network(WEIGHTS)))
    assert path.stat().st_size < 50_000
    monkeypatch.setattr(shipped, "GRAPH", path)
    assert_runs_as_in_pytorch(WEIGHTS)


def test_a_few_steps_lower_the_loss_and_give_weights_that_the_package_runs(tmp_path):
    grey = (255.0 * NUCLEI.image / NUCLEI.image.max()).astype(np.uint8)
    files = {"a": grey, "b": section(), "a.png": NUCLEI.truth, "b.png": NUCLEI.truth}
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        archive.writestr("index.json", json.dumps([["a", "glowing"], ["b", "stained"]]))
        for name, pixels in files.items():
            buffer = io.BytesIO()
            Image.fromarray(pixels[:200, :160].astype(np.uint8)).save(buffer, "PNG")
            archive.writestr(name, buffer.getvalue())
    paths = [str(tmp_path / name) for name in ("images.zip", "weights.npz")]
    train.main([*paths, "--steps", "80", "--batch", "6", "--side", "64"])
    batch = Augmenter(examples.load_tiles(paths[0]), 32, 64).draw()
    targets = batch.flows, batch.inside, batch.counts
    with torch.no_grad():
        before = loss_of(UNet()(batch.planes), *targets)
        after = loss_of(train.load_network(paths[1])(batch.planes), *targets)
    assert after < 0.7 * before
    assert_runs_as_in_pytorch(tmp_path / "weights.npz")
