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


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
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


def test_a_missing_level_is_named(tmp_path):
    io.write_labels(path := tmp_path / "a.zarr", np.ones((4, 4), np.uint8))
    (path / "scale0").rename(tmp_path / "elsewhere")
    with pytest.raises(SegscopeError, match=r"a\.zarr lists the level 'scale0/labels', which is"):
        io.read(path)


def image_in(group, data, axes="zyx", shared=(), **attributes):
    """As the specification has it, in the version that goes with the group's."""
    group.create_array("0", data=data)
    kinds = {"c": {"type": "channel"}, "t": {"type": "time"}}
    described = {
        "axes": [{"name": a} | kinds.get(a, {"type": "space", "unit": "nanometer"}) for a in axes],
        "datasets": [
            {
                "path": "0",
                "coordinateTransformations": [{"type": "scale", "scale": [2] * len(axes)}],
            }
        ],
    } | ({"coordinateTransformations": list(shared)} if shared else {})
    if group.metadata.zarr_format == 3:
        group.attrs["ome"] = {"version": "0.5", "multiscales": [described], **attributes}
    else:
        group.attrs.update({"multiscales": [described | {"version": "0.4"}], **attributes})


@pytest.fixture(params=[2, 3], ids=["0.4", "0.5"])
def root(request, tmp_path):
    return zarr.open_group(tmp_path / "a.zarr", zarr_format=request.param)


def test_shared_transforms_follow_those_of_the_level(tmp_path, root):
    shared = [
        {"type": "scale", "scale": [500, 50]},
        {"type": "translation", "translation": [1e6, 0]},
    ]
    channels = [{"label": name, "color": "FFFFFF", "window": {}} for name in ("DAPI", "GFP")]
    shared = [{k: v if k == "type" else [1, *v] for k, v in each.items()} for each in shared]
    image_in(root, numbers(2, 8, 9), "cyx", shared, omero={"channels": channels})
    scan = io.read(tmp_path / "a.zarr")
    assert (scan.spacing, scan.channel_names) == ((1e-3, 1e-4), ("DAPI", "GFP"))
    np.testing.assert_allclose(scan.affine[:2, 3], (1, 0))


def test_an_image_opens_with_its_labels(tmp_path, root):
    image_in(root, numbers(4, 8, 9))
    described = {
        "colors": [{"label-value": 1, "rgba": [1, 2, 3, 255]}],
        "properties": [{"label-value": 1, "name": "nucleus"}],
    }
    cells = root.create_group("labels").create_group("cells")
    image_in(cells, numbers(4, 8, 9) % 2, **{"image-label": described})
    image, labels = io.read_all(path := tmp_path / "a.zarr")
    assert not image.is_labels
    for each in (labels, io.read(path / "labels/cells"), io.read(path, "cells")):
        assert (each.name, each.is_labels) == ("a_cells", True)
        assert each.classes == {1: io.LabelClass("nucleus", (1, 2, 3))}
        np.testing.assert_array_equal(io.read_aligned(each, image), numbers(4, 8, 9) % 2)


def test_each_field_of_a_plate_is_an_input(tmp_path, root):
    root.attrs["plate"] = {"wells": [{"path": "A/2"}, {"path": "A/10"}]}
    for well in (2, 10):
        image_in(root.require_group(f"A/{well}/0"), numbers(8, 9) + well, "yx")
    found = io.find_scans(tmp_path)
    assert [each.name for each in found] == ["a_A_2_0", "a_A_10_0"]
    np.testing.assert_array_equal(found[1].read().data, numbers(8, 9) + 10)
    np.testing.assert_array_equal(io.read(tmp_path / "a.zarr", "A/2/0").data, numbers(8, 9) + 2)
    with pytest.raises(SegscopeError, match=r"2 series.*A/2/0.*A/10/0"):
        io.read(tmp_path / "a.zarr")


@pytest.mark.parametrize("version", [2, 3])
def test_a_bare_array(tmp_path, version):
    zarr.save_array(tmp_path / "a.zarr", numbers(4, 8, 9), zarr_format=version)
    scan = io.read(tmp_path / "a.zarr")
    np.testing.assert_array_equal(scan.data, numbers(4, 8, 9))
    assert (scan.spacing, scan.unit) == ((1, 1, 1), None)


def test_ngff_zarr_finds_written_labels_valid(tmp_path):
    geometry = {"scale": {"t": 1, "y": 2, "x": 3}, "translation": {"t": 0, "y": 5, "x": -7}}
    units = {"y": "micrometer", "x": "micrometer"}
    scan = io.read(save(tmp_path / "a.zarr", numbers(2, 8, 9), "tyx", axes_units=units, **geometry))
    io.write_labels(tmp_path / "b.zarr", numbers(2, 8, 9), scan, {1: "cell"})
    (image,) = ngff_zarr.from_ome_zarr(tmp_path / "b.zarr", validate=True).images
    np.testing.assert_array_equal(image.data, numbers(2, 8, 9))
    assert image.scale == pytest.approx(geometry["scale"])
    assert image.translation == pytest.approx(geometry["translation"])
    assert image.axes_units == {"t": None, **units}


@pytest.mark.parametrize(
    ("described", "shape"),
    [({"version": "0.1"}, (1, 2, 1, 8, 9)), ({"version": "0.3", "axes": list("cyx")}, (2, 8, 9))],
)
def test_versions_without_a_pixel_size(tmp_path, described, shape):
    root = zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    root.create_array("0", data=numbers(*shape))
    root.attrs["multiscales"] = [described | {"datasets": [{"path": "0"}]}]
    scan = io.read(tmp_path / "a.zarr")
    np.testing.assert_array_equal(scan.data, numbers(2, 8, 9))
    assert (scan.channel_axis, scan.spacing, scan.unit) == (0, (1, 1), None)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [({"type": "scale", "path": "s"}, "scale in a binary file"), ({"type": "affine"}, "affine")],
)
def test_a_transform_that_cannot_be_applied_is_refused(tmp_path, root, transform, cause):
    image_in(root, numbers(8, 9), "yx", [transform])
    with pytest.raises(SegscopeError, match=cause):
        io.read(tmp_path / "a.zarr")
