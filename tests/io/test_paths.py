"""Paths that some systems' C libraries cannot spell."""

import numpy as np
import pytest

from napari_segscope import io


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".tif", ".zarr"])
def test_labels_are_saved_and_read_under_any_name(tmp_path, suffix):
    labels = np.eye(6, dtype=np.uint8)
    path = tmp_path / "Müller" / f"肺结节{suffix}"
    io.write_labels(path, labels)
    np.testing.assert_array_equal(io.read(path).data, labels)
