import re
import struct
from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_segscope import io
from napari_segscope.core import lazy

PIXELS = np.random.default_rng(0).integers(0, 255, (512, 768, 3), np.uint8)

PHILIPS = """<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array>
<DataObject ObjectType="DPScannedImage"><Attribute Name="SEQUENCE"><Array>
<DataObject ObjectType="PixelDataRepresentation">
<Attribute Name="DICOM_PIXEL_SPACING">"0.00025" "0.00026"</Attribute></DataObject>
<DataObject ObjectType="PixelDataRepresentation">
<Attribute Name="DICOM_PIXEL_SPACING">"0.0005" "0.00052"</Attribute></DataObject>
</Array></Attribute></DataObject></Array></Attribute></DataObject>"""
LEICA = """<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"><collection>
<image name="tissue"><pixels sizeX="768" sizeY="512"><dimension r="0" ifd="0"/>
<dimension r="1" ifd="1"/></pixels><view sizeX="384000" sizeY="256000"/></image>
</collection></scn>"""
VENTANA = b'<Metadata><iScan Magnification="40" ScanRes="0.2325"/></Metadata>'


def write_pyramid(path, second_description=None, **first):
    options = {"tile": (256, 256), "photometric": "rgb", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(PIXELS, **options, **first)
        file.write(PIXELS[::2, ::2], subfiletype=1, description=second_description, **options)


@pytest.mark.parametrize(
    ("tags", "micrometres"),
    [
        ({"description": PHILIPS, "software": "Philips DP v1.0"}, (0.25, 0.26)),
        ({"description": LEICA}, (0.5, 0.5)),
        (
            {
                "description": "level=0 mag=40",
                "second_description": "level=1 mag=20",
                "software": "Ventana",
                "extratags": [(700, "B", len(VENTANA), VENTANA, False)],
            },
            (0.2325, 0.2325),
        ),
        ({"resolution": (40_000, 40_000), "resolutionunit": "centimeter"}, (0.25, 0.25)),
        ({"resolution": (50_800, 50_800), "resolutionunit": "inch"}, (0.5, 0.5)),
    ],
    ids=["Philips", "Leica", "Ventana", "centimetres", "inches"],
)
def test_a_pyramid_has_its_scanners_pixel_size(tmp_path, tags, micrometres):
    write_pyramid(tmp_path / "slide.tif", **tags)
    slide = io.read(tmp_path / "slide.tif")
    assert (slide.unit, len(slide.levels)) == ("mm", 1)
    assert slide.spacing == pytest.approx(np.divide(micrometres, 1000))


@pytest.mark.parametrize(
    ("field", "spacing"), [("MPP = 0.2520", 0.000252), ("MPP = 0,499", 0.000499), ("MPP = 0", 1)]
)
def test_aperio_gives_its_pixel_size_in_its_description(tmp_path, field, spacing):
    description = f"Aperio Image Library v12.0.15\n768x512|AppMag = 40|{field}|Left = 25.6"
    tifffile.imwrite(
        tmp_path / "slide.svs", PIXELS, tile=(256, 256), description=description, metadata=None
    )
    assert io.read(tmp_path / "slide.svs").spacing == pytest.approx((spacing, spacing))


@pytest.mark.parametrize("ending", [".scn", ".bif", ".qptiff", ".SCN"])
def test_a_scanners_own_ending_opens_as_a_pyramid(tmp_path, ending):
    write_pyramid(tmp_path / f"slide{ending}")
    [source] = io.find_scans(tmp_path)
    slide = source.read()
    assert (slide.name, len(slide.levels)) == ("slide", 1)
    np.testing.assert_array_equal(slide.data, PIXELS)


def ndpi_page(pixels, magnification, at):
    """A level as Hamamatsu stores it from byte `at`: its values, and then its table of tags.

    It is one JPEG, whose restart markers let any part of it be read.
    """
    packed = BytesIO()
    Image.fromarray(pixels).save(packed, "JPEG", subsampling=0, restart_marker_blocks=16)
    jpeg = packed.getvalue()
    scan = jpeg.index(b"\xff\xda") + 14
    starts = [scan, *(each.end() for each in re.compile(b"\xff[\xd0-\xd7]").finditer(jpeg, scan))]
    per_cm = struct.pack("<II", 1000 * magnification, 1)
    # Each tag has a type and a count: 2 is text, 3 a short, 4 a long, 5 a ratio and 11 a float.
    tags = {
        256: (4, 1, pixels.shape[1]),
        257: (4, 1, pixels.shape[0]),
        258: (3, 3, struct.pack("<3H", 8, 8, 8)),
        259: (3, 1, 7),
        262: (3, 1, 6),
        271: (2, 10, b"Hamamatsu\0"),
        273: (4, 1, jpeg),
        277: (3, 1, 3),
        278: (4, 1, pixels.shape[0]),
        279: (4, 1, len(jpeg)),
        282: (5, 1, per_cm),
        283: (5, 1, per_cm),
        296: (3, 1, 3),
        65420: (4, 1, 1),
        65421: (11, 1, int(np.float32(magnification).view(np.uint32))),
        65426: (4, len(starts), np.array(starts, "<u4").tobytes()),
    }
    values = b""
    table = struct.pack("<H", len(tags))
    for code, (kind, count, value) in tags.items():
        is_apart = isinstance(value, bytes)
        table += struct.pack("<HHII", code, kind, count, at + len(values) if is_apart else value)
        values += value if is_apart else b""
    return values, table, np.asarray(Image.open(packed))


def test_hamamatsus_own_layout_opens_as_a_pyramid_with_its_pixel_size(tmp_path):
    fine, fine_table, decoded = ndpi_page(PIXELS, 40, at=12)
    high_bits = bytes(4 * 16)
    second = 12 + len(fine) + len(fine_table) + 8 + len(high_bits)
    coarse, coarse_table, _ = ndpi_page(PIXELS[::2, ::2], 20, at=second)
    parts = [b"II*\0", struct.pack("<Q", 12 + len(fine))]
    parts += [fine, fine_table, struct.pack("<Q", second + len(coarse)), high_bits]
    parts += [coarse, coarse_table, bytes(8), high_bits]
    (tmp_path / "slide.ndpi").write_bytes(b"".join(parts))
    slide = io.read(tmp_path / "slide.ndpi")
    assert [each.shape for each in slide.levels] == [(256, 384, 3)]
    assert slide.spacing == pytest.approx((0.00025, 0.00025))
    np.testing.assert_allclose(slide.data, decoded, atol=1)


def test_a_real_aperio_slide_has_its_pixel_size(real_data):
    assert io.read(real_data.folder("slides") / "cmu_small.svs").spacing == (0.000499, 0.000499)


def test_a_pyramid_at_a_printers_resolution_has_no_size(tmp_path):
    write_pyramid(tmp_path / "slide.tif", resolution=(300, 300), resolutionunit="inch")
    assert io.read(tmp_path / "slide.tif").unit is None


def test_a_large_tiled_image_is_not_loaded_though_it_has_one_level(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "SLIDE_PIXELS", 256**2)
    tifffile.imwrite(tmp_path / "slide.tif", PIXELS, tile=(256, 256))
    pixels = io.read(tmp_path / "slide.tif").data
    assert lazy.is_lazy(pixels)
    np.testing.assert_array_equal(pixels, PIXELS)


def test_a_slides_labels_are_saved_with_coarser_levels(tmp_path):
    ngff_zarr = pytest.importorskip("ngff_zarr")
    labels = np.zeros((4101, 4203), np.uint16)
    labels[1000:3000, 2000:] = np.arange(2203) + 1
    slide = io.Scan.picture(labels, (0.0005, 0.0005), "mm", file_units=("micrometer",) * 2)
    io.write_labels(tmp_path / "labels.zarr", labels, like=slide)
    levels = ngff_zarr.from_ngff_zarr(tmp_path / "labels.zarr").images
    assert [each.scale["x"] for each in levels] == pytest.approx([0.5, 1, 2, 4])
    for number, level in enumerate(levels):
        np.testing.assert_array_equal(level.data, labels[:: 2**number, :: 2**number])
    assert len(io.read(tmp_path / "labels.zarr").levels) == 3
