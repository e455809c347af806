import json

import dask.array as da
import ngff_zarr
import numpy as np
import pytest
import zarr

from napari_segscope import Cancelled, SegscopeError, io, watching
from napari_segscope.io import ome_zarr

MICRONS = dict.fromkeys("zyx", "micrometer")


def save(path, data, dims, version="0.5", **geometry):
    image = ngff_zarr.to_ngff_image(data, dims=list(dims), **geometry)
    halved = {dim: 1 if dim == "z" else 2 for dim in dims if dim in "zyx"}
    levels = ngff_zarr.to_multiscales(image, [halved], ngff_zarr.Methods.DASK_BIN_SHRINK, chunks=8)
    ngff_zarr.to_ome_zarr(path, levels, version=version)
    return path


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 200, shape, np.uint16)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_reads_the_finest_level_lazily_and_labels_lie_on_it(tmp_path, version):
    data, scale, origin = numbers(16, 20, 24), [2.0, 0.5, 0.25], [10.0, -4.0, 0.0]
    geometry = {
        "scale": dict(zip("zyx", scale, strict=True)),
        "translation": dict(zip("zyx", origin, strict=True)),
        "axes_units": MICRONS,
    }
    scan = io.read(save(tmp_path / "cells.ome.zarr", data, "zyx", version, **geometry))
    assert isinstance(scan.data, da.Array)
    np.testing.assert_array_equal(scan.data, data)
    assert (scan.name, scan.unit, scan.is_labels) == ("cells", "mm", False)
    assert scan.spacing == pytest.approx([0.002, 0.0005, 0.00025])

    labels = (scan.data // 50).rechunk(((3, 13), (20,), (7, 7, 10)))
    io.write_labels(tmp_path / "out.zarr", labels, scan, {1: "=one"})
    stored = zarr.open_group(tmp_path / "out.zarr", mode="r")
    (multiscale,) = stored.attrs["multiscales"]
    (level,) = multiscale["datasets"]
    np.testing.assert_array_equal(stored[level["path"]], data // 50)
    assert {axis["unit"] for axis in multiscale["axes"]} == {"micrometer"}
    assert level["coordinateTransformations"][0]["scale"] == pytest.approx(scale)
    assert level["coordinateTransformations"][1]["translation"] == pytest.approx(origin)
    assert stored.attrs["image-label"]["properties"] == [{"label-value": 1, "name": "=one"}]
    again = io.read(tmp_path / "out.zarr")
    np.testing.assert_allclose(again.affine, scan.affine)
    assert again.classes[1].name == "=one"


@pytest.mark.parametrize(
    ("shape", "expected", "channel_axis", "stack_axis"),
    [
        ((1, 1, 1, 18, 20), (18, 20), None, None),
        ((1, 3, 1, 18, 20), (18, 20), 0, None),
        ((2, 1, 1, 18, 20), (2, 18, 20), None, 0),
        ((2, 3, 16, 18, 20), (2, 16, 18, 20), 1, 0),
    ],
)
def test_time_and_channels(tmp_path, shape, expected, channel_axis, stack_axis):
    scan = io.read(save(tmp_path / "a.zarr", numbers(*shape), "tczyx"))
    assert (scan.shape, scan.channel_axis, scan.stack_axis) == (expected, channel_axis, stack_axis)
    assert scan.unit is None
    np.testing.assert_array_equal(scan.data, numbers(*shape).squeeze())
    io.write_labels(tmp_path / "b.zarr", numbers(*expected), scan)
    labels = io.read(tmp_path / "b.zarr")
    np.testing.assert_array_equal(labels.data, numbers(*expected))
    assert (labels.is_labels, labels.stack_axis) == (True, stack_axis)


def test_tasks_never_share_a_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(ome_zarr, "_CHUNK_PIXELS", 500)
    labels = da.from_array(numbers(150, 139), (70, 139))
    io.write_labels(tmp_path / "a.zarr", labels)
    written = io.read(tmp_path / "a.zarr").data
    assert written.chunksize == (35, 18)
    np.testing.assert_array_equal(written, labels)


def test_a_cancelled_save_leaves_the_earlier_labels(tmp_path):
    io.write_labels(tmp_path / "a.zarr", numbers(9, 9))

    def stop(_, fraction):
        if fraction > 0.3:
            raise Cancelled

    with pytest.raises(Cancelled), watching(stop):
        io.write_labels(tmp_path / "a.zarr", da.zeros((9, 9), dtype="u1", chunks=3))
    np.testing.assert_array_equal(io.read(tmp_path / "a.zarr").data, numbers(9, 9))
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


def test_fractions_are_not_labels(tmp_path):
    with pytest.raises(SegscopeError, match="whole numbers"):
        io.write_labels(tmp_path / "a.zarr", da.full((4, 4), 0.5))


def test_a_damaged_chunk_or_header_is_named(tmp_path):
    path = save(tmp_path / "a.zarr", numbers(16, 16), "yx", "0.4")
    level = json.loads((path / ".zattrs").read_text())["multiscales"][0]["datasets"][0]["path"]
    (path / level / "1" / "1").write_bytes(b"cut short")
    with pytest.raises(SegscopeError, match=r"a\.zarr is truncated or damaged"):
        io.read(path).data.compute()
    zarr.save_array(tmp_path / "plain.zarr", numbers(4, 4))
    with pytest.raises(SegscopeError, match=r"plain\.zarr"):
        io.read(tmp_path / "plain.zarr")
