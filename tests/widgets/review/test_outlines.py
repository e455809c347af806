"""QuPath's outlines as the labels of a case."""

import numpy as np
import pytest
import tifffile

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from tests.io.outlines.drawn import box, feature, save

pytestmark = pytest.mark.filterwarnings("ignore")


def open_case(reviewer, side):
    reviewer.images.mkdir()
    glass = np.zeros((side, side), np.uint8)
    tifffile.imwrite(reviewer.images / "a.tif", glass, tile=(512, 512), compression="zlib")
    tumour = feature(box(10, 20, 30), classification={"name": "Tumour"})
    file = save(reviewer.out / "a.geojson", [tumour])
    reviewer.open()
    return file, reviewer.widget.session.editor.labels


def test_corrections_are_saved_beside_the_outlines(reviewer):
    file, labels = open_case(reviewer, 64)
    before = file.read_bytes()
    labels.fill((25, 15), 2)
    reviewer.press("y")
    saved = io.read(reviewer.out / "a_labels.tif")
    assert np.count_nonzero(saved.data == 2) == 900
    assert saved.classes[1].name == "Tumour"
    assert file.read_bytes() == before


def test_a_slides_outlines_are_shown_as_a_pyramid_and_accepted(reviewer):
    _, labels = open_case(reviewer, 8200)
    assert labels.multiscale
    with pytest.raises(SegscopeError, match="cannot be edited"):
        reviewer.widget.start_again()
    reviewer.widget.judge("accepted")
    reviewer.wait()
    assert reviewer.widget.session.review.items["a"].status == "accepted"
    assert np.asarray(io.read(reviewer.out / "a_labels.zarr").data[:64, :64]).sum() == 900
