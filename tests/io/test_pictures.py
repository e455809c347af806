"""A picture's values, ids, axes and sizes are the file's."""

import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

from napari_segscope import io
from napari_segscope.core.lazy import is_lazy
from napari_segscope.io.image_sequence import as_stack
from tests.io.test_images import BLOBS, GREY, RGB, STACK

INVERTED = np.repeat(np.arange(255, -1, -1), 3).tolist()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("palette", [INVERTED, [9, 0, 80, *range(9)], [0, 0, 0, *[255] * 9]])
def test_no_palette_changes_an_id(tmp_path, suffix, palette):
    image = Image.fromarray(BLOBS)
    image.putpalette(palette)
    image.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(io.read(tmp_path / f"a{suffix}").data, BLOBS)


@pytest.mark.parametrize("labels", [BLOBS, BLOBS.astype(np.uint16) * 300, BLOBS > 0])
def test_white_as_zero_changes_no_id_but_turns_a_picture(tmp_path, labels):
    for stored, expected in ((labels, labels), (GREY, 255 - GREY)):
        tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite")
        np.testing.assert_array_equal(io.read(tmp_path / "a.tif").data, expected)


def test_a_one_bit_png_holds_ones(tmp_path):
    Image.fromarray(BLOBS > 0).save(tmp_path / "a.png")
    np.testing.assert_array_equal(io.read(tmp_path / "a.png").data, BLOBS > 0)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_alpha_is_the_mask_only_where_nothing_else_is(tmp_path, suffix):
    alpha, black = (BLOBS > 0) * np.uint8(255), BLOBS * 0
    for planes, expected in [
        ([black, black, black, alpha], alpha),
        ([alpha, black, black, alpha], alpha),
        ([black + 255, alpha], alpha),
        ([BLOBS, alpha], BLOBS),
        ([BLOBS, BLOBS, BLOBS, alpha], BLOBS),
    ]:
        Image.fromarray(np.dstack(planes)).save(path := tmp_path / f"a{suffix}")
        read = io.read_aligned(path, io.Scan.picture(GREY, (1, 1)))
        np.testing.assert_array_equal(read, expected)


@pytest.mark.parametrize("n_samples", [2, 3, 4])
def test_a_png_keeps_its_sixteen_bits(tmp_path, n_samples):
    pixels = np.ascontiguousarray(np.moveaxis(STACK[:n_samples], 0, -1))
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    expected = pixels[..., 0] if n_samples == 2 else pixels
    np.testing.assert_array_equal(io.read(tmp_path / "a.png").data, expected)


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr", "LAB"])
def test_other_colour_spaces_become_rgb(tmp_path, mode):
    colours = np.array([[200, 40, 40], [40, 160, 90], [90, 90, 200], [128] * 3], np.uint8)[BLOBS]
    Image.fromarray(colours).convert(mode).save(tmp_path / "a.tif")
    scan = io.read(tmp_path / "a.tif")
    np.testing.assert_allclose(scan.data, colours, atol=8 if mode == "LAB" else 2)
    assert scan.channel_axis == "auto"


def test_the_frames_of_an_animated_png_are_time(tmp_path):
    first, *rest = map(Image.fromarray, STACK.astype(np.uint8))
    first.save(tmp_path / "a.png", save_all=True, append_images=rest)
    scan = io.read(tmp_path / "a.png")
    np.testing.assert_array_equal(scan.data, STACK.astype(np.uint8))
    assert scan.stack_axis == 0


@pytest.mark.parametrize("labels", [BLOBS, BLOBS.astype(int) * 20_000])
def test_labels_as_png(tmp_path, labels):
    like = io.Scan.picture(GREY, (0.5, 0.25), "mm")
    io.write_labels(tmp_path / "a.png", labels, like, {1: "one"}, "objects")
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), labels)
    back = io.read(tmp_path / "a.png")
    assert (back.is_labels, back.label_kind, back.spacing) == (True, "objects", (0.5, 0.25))
    assert back.classes[1].name == "one"


@pytest.mark.parametrize("top", [200, 300, 70_000, -3])
@pytest.mark.parametrize("shape", [(3, 6, 7), (5, 6, 3), (2, 4, 6, 7)])
def test_saved_labels_have_their_shape_and_size_for_imagej(tmp_path, shape, top):
    labels = np.random.default_rng(0).choice([0, top], shape)
    like = io.Scan.picture(labels, (2e-3, 5e-4, 2.5e-4), "mm", file_units=("micrometer",) * 3)
    io.write_labels(tmp_path / "a.tif", labels, like)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        np.testing.assert_array_equal(file.asarray(), labels, strict=False)
        assert file.series[0].axes == "TZYX"[-len(shape) :]
        assert (file.imagej_metadata["spacing"], file.imagej_metadata["unit"]) == (2, "micron")
        assert file.pages.first.resolution == (4, 2)


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"imagej": True, "metadata": {"unit": "inch", "spacing": 2}}, (50.8, 12.7, 6.35)),
        (
            {"imagej": True, "metadata": {"unit": "mm", "yunit": "nm", "zunit": "m"}},
            (1e3, 5e-7, 0.25),
        ),
        ({"imagej": True, "metadata": {"unit": "\\u00B5m", "spacing": 3}}, (3e-3, 5e-4, 2.5e-4)),
        ({"imagej": True, "metadata": {"unit": "furlong"}}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 1, "PhysicalSizeY": 1}}, None),
        ({"resolutionunit": "CENTIMETER", "metadata": {}}, None),
    ],
)
def test_the_size_of_a_stack_is_the_files_or_unknown(tmp_path, options, spacing):
    options = options | {"metadata": options["metadata"] | {"axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "a.tif", STACK, resolution=(4, 2), **options)
    scan = io.read(tmp_path / "a.tif")
    assert (scan.unit and scan.spacing) == spacing


@pytest.mark.parametrize(("per_cm", "spacing"), [(300 / 2.54, None), (20_000, (5e-4, 5e-4))])
def test_dots_per_centimetre_are_a_size_unless_they_are_a_printers(tmp_path, per_cm, spacing):
    tifffile.imwrite(tmp_path / "a.tif", GREY, resolution=(per_cm,) * 2, resolutionunit=3)
    scan = io.read(tmp_path / "a.tif")
    assert (scan.unit and scan.spacing) == spacing


@pytest.mark.parametrize(
    ("data", "shape"),
    [
        (STACK[:3], (3, 20, 30)),
        (STACK[:4] / 2, (4, 20, 30)),
        (np.stack([BLOBS] * 3), (3, 20, 30)),
        (np.moveaxis(RGB, -1, 0), (20, 30)),
    ],
)
def test_three_or_four_planes_are_a_colour_only_as_an_8_bit_picture(tmp_path, data, shape):
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="rgb", planarconfig="separate")
    assert io.read(tmp_path / "a.tif").shape == shape


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"Channel": {"Name": ["DAPI", "0488"]}}},
        {"imagej": True, "metadata": {"Labels": ["DAPI", "0488"] * 2}},
    ],
)
def test_channels_keep_their_names(tmp_path, options):
    options = options | {"metadata": options["metadata"] | {"axes": "ZCYX"}}
    tifffile.imwrite(tmp_path / "a.tif", STACK[:4].reshape(2, 2, 20, 30), **options)
    scan = io.read(tmp_path / "a.tif")
    assert scan.channel_names == ("DAPI", "0488")
    np.testing.assert_array_equal(scan.channels(["dapi"]).data, STACK[0:4:2])


def positions(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        for n, name in enumerate(("left", "right", "top")):
            sizes = {"PhysicalSizeX": n + 1, "PhysicalSizeY": n + 1}
            file.write(STACK[n], metadata={"Name": name, **sizes})
    return path


def test_each_position_is_an_input(tmp_path, caplog):
    path = positions(tmp_path / "well.ome.tif")
    found = io.find_scans(tmp_path)
    assert [each.name for each in found] == ["well_0", "well_1", "well_2"]
    assert len({each.anchor for each in found}) == 3
    np.testing.assert_array_equal([each.read().data for each in found], STACK[:3])
    assert io.read(path, "right").spacing == io.read(path, 1).spacing == (0.002, 0.002)
    np.testing.assert_array_equal(io.read(path).data, STACK[0])
    assert "holds 3 images" in caplog.text


def pyramid(path, image, **options):
    with tifffile.TiffWriter(path, ome=True) as file:
        options |= {"tile": (16, 16), "compression": "zlib"}
        file.write(image, subifds=1, metadata={"PhysicalSizeX": 2, "PhysicalSizeY": 2}, **options)
        file.write(image[::2, ::2], subfiletype=1, **options)
        file.write(GREY[::4, ::4], metadata={"Name": "thumbnail"})
    return path


@pytest.mark.parametrize("image", [STACK[0], RGB])
def test_a_pyramid_is_read_when_it_is_needed(tmp_path, image):
    (source,) = io.find_scans(pyramid(tmp_path / "slide.ome.tif", image))
    scan = source.read()
    assert is_lazy(scan.data)
    assert (scan.shape, scan.spacing) == ((20, 30), (0.002, 0.002))
    np.testing.assert_array_equal(scan.data, image)
    np.testing.assert_array_equal(scan.levels[0], image[::2, ::2])


def test_numbered_planes_stack_in_the_order_of_their_numbers(tmp_path):
    for number, plane in enumerate(STACK, 8):
        tifffile.imwrite(tmp_path / f"day1_z{number}.tif", plane)
    np.testing.assert_array_equal(as_stack(io.find_scans(tmp_path), "a").data, STACK)
    tifffile.imwrite(tmp_path / "day2_z8.tif", STACK[0])
    assert as_stack(io.find_scans(tmp_path), "a") is None


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_fine_labels_keep_their_ids_and_a_posterised_photograph_its_colours(tmp_path, suffix):
    fine = Image.fromarray(GREY % 4)
    fine.putpalette([68, 1, 84, 49, 104, 142, 53, 183, 121, 253, 231, 37])
    photograph = Image.fromarray(skimage.data.astronaut()).quantize(16)
    for image, expected in [(fine, GREY % 4), (photograph, photograph.convert("RGB"))]:
        image.save(tmp_path / f"a{suffix}")
        np.testing.assert_array_equal(io.read(tmp_path / f"a{suffix}").data, expected)


def test_a_fourth_band_that_is_no_alpha_is_a_channel(tmp_path):
    bands = np.dstack([RGB, GREY])
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert io.read(tmp_path / "a.tif").n_channels == 4
