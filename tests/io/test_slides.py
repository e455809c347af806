import numpy as np
import pytest
import tifffile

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
