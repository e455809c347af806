"""The quick ways to read and write give what the libraries give, and import little."""

import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import tifffile

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import corrections, label_store
from napari_segscope.io.tiff.tiled_page import TiledPage

VOLUME = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 5, 6) % 3


def test_a_nifti_of_several_gzip_members_is_read_whole(tmp_path):
    content = nib.Nifti1Image(VOLUME, np.eye(4)).to_bytes()
    half = len(content) // 2
    path = tmp_path / "a.nii.gz"
    path.write_bytes(gzip.compress(content[:half]) + gzip.compress(content[half:]))
    assert np.array_equal(io.read(path).data, VOLUME)


def test_a_nifti_with_a_wrong_checksum_is_refused(tmp_path):
    # Random voxels are many, so reading the header alone does not reach the checksum.
    voxels = np.random.default_rng(0).integers(0, 256, (64, 64, 64), np.uint8)
    compressed = bytearray(gzip.compress(nib.Nifti1Image(voxels, np.eye(4)).to_bytes(), 1))
    compressed[-8] ^= 1
    path = tmp_path / "a.nii.gz"
    path.write_bytes(compressed)
    with pytest.raises(SegscopeError, match="damaged"):
        io.read(path)


def test_corrections_outlast_another_compression_of_the_same_labels(tmp_path):
    path = tmp_path / "a.nii.gz"
    labels = io.Scan.placed(VOLUME, np.eye(4)).with_labels(VOLUME)
    saved = corrections.SavedCorrections(1, {}, np.array([3]), np.array([2]))
    label_store.save(path, labels, saved)
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())))
    label_store.save(path, labels)
    assert corrections.corrections_path(path).exists()
    label_store.save(path, labels.with_labels(VOLUME + 1))
    assert not corrections.corrections_path(path).exists()


@pytest.mark.parametrize(
    ("shape", "compression"), [((70, 90, 3), "jpeg"), ((70, 90), "zlib"), ((70, 90, 3), None)]
)
def test_boxes_of_a_tiled_page_are_those_of_tifffile(tmp_path, shape, compression):
    path = tmp_path / "a.tif"
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    tifffile.imwrite(path, pixels, tile=(16, 32), compression=compression)
    whole = tifffile.imread(path)
    page = TiledPage.open(path, 0, 0)
    for index in np.s_[:, :], np.s_[15:49, 31:99], np.s_[3::7, 89], np.s_[60:2:-3, 5:5]:
        index = (*index, slice(1, 3))[: len(shape)]
        assert np.array_equal(page[index], whole[index])


def test_reading_and_saving_import_no_other_format(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0])
    nib.save(nib.Nifti1Image(VOLUME, np.eye(4)), tmp_path / "a.nii.gz")
    script = """
import sys
from napari_segscope import io

for name in "a.tif", "a.nii.gz":
    scan = io.read(name)
    io.write_labels("labels_" + name, scan.data, like=scan)
slow = {"zarr", "dask", "SimpleITK", "skimage", "numba", "scipy.spatial", "pandas"}
print(*slow & set(sys.modules), end="")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout == ""


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_nifti_holds_the_same_voxels_in_any_memory_order(tmp_path, order):
    volume = np.arange(4 * 5 * 6, dtype=np.uint8).reshape((4, 5, 6), order=order)
    io.write_labels(tmp_path / "a.nii.gz", volume, io.Scan.placed(volume, np.eye(4)))
    assert np.array_equal(nib.load(tmp_path / "a.nii.gz").dataobj, volume)


def test_our_own_tiff_is_not_replaced_once_it_is_cut_short(tmp_path):
    path = tmp_path / "a.tif"
    io.write_labels(path, VOLUME[0])
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(SegscopeError, match="cannot be read as labels"):
        io.write_labels(path, VOLUME[0])


def test_our_own_tiff_is_not_replaced_once_it_holds_a_second_image(tmp_path):
    path = tmp_path / "a.tif"
    io.write_labels(path, VOLUME[0])
    tifffile.tiffcomment(path, "")
    tifffile.imwrite(path, np.ones((9, 9), np.float32), append="force", metadata=None)
    with pytest.raises(SegscopeError, match="holds several images"):
        io.write_labels(path, VOLUME[0])
