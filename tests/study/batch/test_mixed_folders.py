import pytest
import tifffile

from napari_segscope import io
from napari_segscope.core.notes import noting
from napari_segscope.study.batch import Batch
from napari_segscope.study.review import Review
from tests.study.folders import discs


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate("ab"):
        image, labels = discs(seed)
        for ending, pixels in {"": image, "_gfp": image.T, "_muse": labels}.items():
            tifffile.imwrite(tmp_path / "in" / f"{name}{ending}.tif", pixels)
    return tmp_path / "in"


def test_labels_beside_their_images_are_no_inputs(folder):
    with noting() as notes:
        batch = Batch(io.Recipe("kmeans"), folder, folder.with_name("out"))
    review = Review(folder, folder.with_name("out"))
    assert list(batch.sources) == list(review.items) == ["a", "a_gfp", "b", "b_gfp"]
    assert "2 of the files" in notes[0]


def test_a_recipe_that_starts_from_labels_still_gets_them(folder):
    assert "a_muse" in Batch(io.Recipe("fill_holes"), folder, folder.with_name("out")).sources
