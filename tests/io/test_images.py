import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_segscope import SegscopeError, io
from napari_segscope.io.inference import looks_like_labels
from support import made

STACK = made.voxels((5, 20, 30)).astype(np.uint16)
GREY = STACK[0].astype(np.uint8)
RGB = np.moveaxis(STACK[:3], 0, -1).astype(np.uint8)
BLOBS = np.kron([[0, 1, 0], [2, 0, 3]], np.ones((10, 10))).astype(np.uint8)
OME_SIZES = {"PhysicalSizeZ": 3, "PhysicalSizeY": 0.5, "PhysicalSizeX": 250}


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (4, 2),
            "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"},
        },
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeXUnit": "nm", **OME_SIZES}},
    ],
)
def test_microscopy_sizes_become_millimetres(tmp_path, options):
    tifffile.imwrite(
        tmp_path / "cells.ome.TIF", STACK, compression="lzw", **{"ome": False} | options
    )
    scan = io.read(tmp_path / "cells.ome.TIF")
    np.testing.assert_array_equal(scan.data, STACK)
    assert scan.spacing == pytest.approx((3e-3, 5e-4, 2.5e-4))
    assert (scan.name, scan.unit, scan.kind) == ("cells", "mm", "picture")


def test_dots_per_inch_are_no_physical_size(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.tif", dpi=(300, 300))
    scan = io.read(tmp_path / "a.tif")
    assert (scan.spacing, scan.unit) == ((1, 1), None)


@pytest.mark.parametrize(
    ("axes", "shape", "read_as", "channel_axis", "stack_axis"),
    [
        ("ZYX", (5, 6, 3), (5, 6, 3), None, None),
        ("CYX", (3, 6, 7), (3, 6, 7), 0, None),
        ("ZCYX", (5, 2, 6, 7), (2, 5, 6, 7), 0, None),
        ("TYX", (5, 6, 7), (5, 6, 7), None, 0),
        ("TZCYX", (4, 5, 2, 6, 7), (4, 2, 5, 6, 7), 1, 0),
        ("ZYXS", (5, 6, 7, 3), (5, 6, 7, 3), "auto", None),
    ],
)
def test_axes_follow_the_file(tmp_path, axes, shape, read_as, channel_axis, stack_axis):
    colours = "rgb" if "S" in axes else "minisblack"
    data = np.zeros(shape, np.uint8)
    tifffile.imwrite(tmp_path / "a.ome.tif", data, photometric=colours, metadata={"axes": axes})
    scan = io.read(tmp_path / "a.ome.tif")
    assert (scan.data.shape, scan.channel_axis, scan.stack_axis) == (
        read_as,
        channel_axis,
        stack_axis,
    )


def test_a_stack_written_a_plane_at_a_time(tmp_path):
    for plane in STACK:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(io.read(tmp_path / "a.tif").data, STACK)


@pytest.mark.parametrize("share", [0.001, 0.3, 0.7])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True},
        {"ome": True},
        {"compression": "zlib"},
        {"compression": "zlib", "metadata": None},
    ],
)
def test_a_truncated_stack_is_never_read_in_part(tmp_path, options, share):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options)
    with pytest.raises(SegscopeError, match="truncated"):
        io.read(made.cut(tmp_path / "a.tif", share))


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_truncated_photograph(tmp_path, suffix):
    Image.fromarray(RGB).save(tmp_path / f"a{suffix}")
    with pytest.raises(SegscopeError, match="truncated"):
        io.read(made.cut(tmp_path / f"a{suffix}"))


@pytest.mark.parametrize("data", [GREY, STACK[0], RGB, np.dstack([RGB, GREY])])
def test_png(tmp_path, data):
    Image.fromarray(data).save(tmp_path / "a.png")
    scan = io.read(tmp_path / "a.png")
    np.testing.assert_array_equal(scan.data, data)
    assert (scan.shape, scan.unit, scan.labels_suffix) == ((20, 30), None, ".tif")


def test_a_photograph_is_turned_as_the_camera_noted(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(BLOBS * 80).save(tmp_path / "a.JPG", exif=exif, quality=100)
    np.testing.assert_allclose(io.read(tmp_path / "a.JPG").data, np.rot90(BLOBS * 80, -1), atol=3)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_palette_holds_labels_or_colours(tmp_path, suffix):
    labels = Image.fromarray(BLOBS)
    labels.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    photograph = Image.fromarray(RGB).quantize(64)
    for image, expected in [(labels, BLOBS), (photograph, photograph.convert("RGB"))]:
        image.save(tmp_path / f"a{suffix}")
        np.testing.assert_array_equal(io.read(tmp_path / f"a{suffix}").data, expected)


def test_a_mask_saved_in_colour_is_a_mask(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    Image.fromarray(BLOBS).convert("RGBA").save(tmp_path / "mask.png")
    mask = io.read_aligned(tmp_path / "mask.png", like=io.read(tmp_path / "a.png"))
    np.testing.assert_array_equal(mask, BLOBS)


@pytest.mark.parametrize(
    ("data", "name", "expected"),
    [
        (BLOBS, "a", True),
        (BLOBS.astype(float), "a", True),
        (BLOBS * 80, "a", False),
        (BLOBS * 80, "tile_mask", True),
        (BLOBS / 2, "mask", False),
        (GREY, "t1_mask", False),
        (GREY % 4, "a", False),
    ],
)
def test_labels_from_other_programs_are_told_from_images(data, name, expected):
    assert looks_like_labels(io.Scan.picture(data, (1, 1), name=name)) == expected
