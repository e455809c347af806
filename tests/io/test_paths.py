"""Paths that some systems' C libraries cannot spell."""

import numpy as np
import pytest

from napari_segscope import io
from napari_segscope.io.digests import digest_of_files


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".tif", ".zarr"])
def test_labels_are_saved_and_read_under_any_name(tmp_path, suffix):
    labels = np.eye(6, dtype=np.uint8)
    path = tmp_path / "Müller" / f"肺结节{suffix}"
    io.write_labels(path, labels)
    np.testing.assert_array_equal(io.read(path).data, labels)


def test_looking_at_a_folder_in_finder_does_not_change_its_digest(tmp_path):
    (tmp_path / ".zattrs").write_text("{}")
    before = digest_of_files([tmp_path])
    (tmp_path / ".DS_Store").write_text("view")
    assert digest_of_files([tmp_path]) == before
    (tmp_path / ".zattrs").write_text("[]")
    assert digest_of_files([tmp_path]) != before
