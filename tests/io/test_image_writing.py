import nibabel
import numpy as np
import pytest

from napari_segscope import SegscopeError, io, segment
from tests.scenes import scene

AFFINE = np.array([[0, -1.5, 0.2, 40], [-2, 0, 0, 30], [0, 0.3, 1, -9], [0, 0, 0, 1]])
SCAN = io.Scan.placed(scene((10, 24, 28))[0], AFFINE)


@pytest.mark.parametrize("name", ["corrected", "field", "fractions"])
def test_what_tissue_works_out_lands_on_the_scans_grid(tmp_path, name):
    result = segment.tissue(SCAN, atlas=False)
    array = getattr(result, name)
    for like in SCAN, result:
        io.write_image(tmp_path / "a.nii.gz", array, like=like)
        saved = nibabel.load(tmp_path / "a.nii.gz")
        np.testing.assert_allclose(saved.affine, AFFINE, atol=1e-6)
        expected = np.moveaxis(array, 0, -1) if name == "fractions" else array
        np.testing.assert_array_equal(saved.dataobj, expected)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("a.png", SCAN.data, ".nii.gz"),
        ("a.nii", SCAN.data.T, "28 x 24 x 10"),
        ("a.nii", SCAN.data[0], "24 x 28"),
        ("a.nii", SCAN.data * 1j, "real numbers"),
        ("a.nii", np.zeros((2, 2, *SCAN.shape)), "one channel or class at a time"),
    ],
)
def test_what_cannot_be_saved_gets_a_sentence_and_no_file(tmp_path, name, array, cause):
    with pytest.raises(SegscopeError, match=cause):
        io.write_image(tmp_path / name, array, like=SCAN)
    assert not list(tmp_path.iterdir())
