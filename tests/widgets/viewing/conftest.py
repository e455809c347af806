import numpy as np
import pytest

from napari_segscope import io
from napari_segscope.widgets.base.dock import find_widget
from napari_segscope.widgets.files import open_path


@pytest.fixture
def open_scan(viewer, settle, tmp_path):
    """Opens voxels as a NIfTI scan, and returns its layer."""

    def opened(voxels, spacing=(1, 1, 1), name="scan", affine=None):
        affine = np.diag([*spacing, 1.0]) if affine is None else affine
        io.write_image(tmp_path / f"{name}.nii", io.Scan.placed(voxels, affine))
        (layer,) = open_path(viewer, tmp_path / f"{name}.nii")
        settle()
        return layer

    return opened


@pytest.fixture
def orientation(viewer):
    return lambda: find_widget(viewer, "orientation")


@pytest.fixture
def noise():
    return np.random.default_rng(0).integers(1, 1000, (30, 40, 20)).astype(np.int16)


@pytest.fixture
def settle(qtbot):
    """Lets the deferred work run, some of which defers more."""

    def wait():
        for _ in range(4):
            qtbot.wait(1)

    return wait
