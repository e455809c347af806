"""A message names the true cause, and blames the file only where it is at fault."""

import signal
import sys
import tracemalloc
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import tifffile

from napari_segscope import SegscopeError, io
from support import made


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ImportError("No module named 'h5py'"), "library.*h5py.*not at fault"),
        (AttributeError("module 'numpy' has no attribute 'sctypes'"), "no fault of its.*sctypes"),
        (NotImplementedError("float128"), "float128.*not supported"),
        (OSError(5, "Input/output error"), "Input/output error"),
    ],
)
def test_a_sound_file_is_not_blamed(tmp_path, monkeypatch, error, cause):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(nib, "load", fail)
    with pytest.raises(SegscopeError, match=cause) as caught:
        io.read(made.nifti(tmp_path / "a.nii"))
    assert "damaged" not in str(caught.value)


def test_a_reader_that_fails_to_import(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", made.voxels())
    for module in [name for name in sys.modules if name.startswith("napari_segscope.io.tiff")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(SegscopeError, match=r"library.*tifffile"):
        io.read(tmp_path / "a.tif")


def test_an_unsupported_compression_is_named(tmp_path):
    dataset = pydicom.dcmread(path := made.dicom(tmp_path / "a.dcm", made.voxels()))
    dataset.compress(pydicom.uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML
    dataset.save_as(path)
    with pytest.raises(SegscopeError, match=r"MPEG2.*not supported"):
        io.read(path)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on the size of files")
@pytest.mark.parametrize("suffix", [".zarr", ".nii.gz", ".nrrd", ".tif"])
def test_a_full_disk(tmp_path, suffix):
    import resource

    labels = np.random.default_rng(0).integers(0, 200, (2000, 2000), np.uint8)
    io.write_labels(path := tmp_path / f"a{suffix}", labels[:9])
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        with pytest.raises(SegscopeError, match="could not be saved"):
            io.write_labels(path, labels)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_array_equal(io.read(path).data, labels[:9])


def lying_tiff(path, compression):
    tifffile.imwrite(path, np.zeros((8, 8), np.uint8), compression=compression, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages.first.tags[tag].overwrite(32_000)


def lying_nrrd(path, encoding):
    header = "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 32000 32000\n"
    path.write_text(f"{header}encoding: {encoding}\n\n12345")


@pytest.mark.parametrize(
    ("name", "packing"),
    [("a.tif", None), ("a.tif", "zlib"), ("a.tif", "zstd"), ("a.nrrd", "raw"), ("a.nrrd", "gzip")],
)
def test_a_tiny_file_that_claims_a_gigabyte_gets_none(tmp_path, name, packing):
    (lying_tiff if name == "a.tif" else lying_nrrd)(tmp_path / name, packing)
    tracemalloc.start()
    try:
        with pytest.raises(SegscopeError, match="claims 32000 x 32000 values, more data than the"):
            io.read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


def test_twelve_bit_jpeg_is_not_called_damaged():
    path = Path(pydicom.__file__).parent / "data/test_files/JPGExtended.dcm"
    with pytest.raises(SegscopeError, match=r"12 bits in JPEG Extended.*not supported"):
        io.read(path)
