import numpy as np
import pytest

from napari_segscope import io, samples, segment, superpixels
from napari_segscope.core.kinds import LABEL_KINDS, Kind
from napari_segscope.geometry.scan import kind_of
from napari_segscope.ndimage.label_kinds import judge_kind

NUCLEI = samples.nuclei_phantom()


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: NUCLEI.truth, "objects"),
        (lambda: NUCLEI.truth * (NUCLEI.truth < 3), "objects"),
        (lambda: (NUCLEI.truth > 0) * 255, "mask"),
        (lambda: segment.kmeans(NUCLEI.image, background="darkest").labels, "classes"),
        (lambda: samples.four_class_phantom().truth, "classes"),
        (lambda: samples.brain_phantom((40, 48, 44)).truth, "classes"),
        (lambda: superpixels.slic(NUCLEI.image, 50).labels, "superpixels"),
    ],
)
def test_labels_are_judged_by_their_look(make, kind):
    assert judge_kind(make()) == kind


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".tif", ".ome.tif", ".zarr"])
@pytest.mark.parametrize("kind", LABEL_KINDS)
def test_a_saved_kind_outranks_the_look(tmp_path, suffix, kind):
    io.write_labels(tmp_path / f"a{suffix}", NUCLEI.truth, kind=kind)
    assert kind_of(io.read(tmp_path / f"a{suffix}")) is kind


def test_a_result_is_saved_with_its_kind_and_grid(tmp_path):
    scan = io.Scan.picture(NUCLEI.image, (0.5, 0.5), "mm")
    io.write_labels(tmp_path / "a.tif", result := segment.objects(scan))
    saved = io.read(tmp_path / "a.tif")
    assert (saved.label_kind, saved.spacing) == ("objects", (0.5, 0.5))
    np.testing.assert_array_equal(saved.data, result.labels)


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("cells/*/*label*", "objects"),
        ("heads/ixi/*0_*", "classes"),
        ("head_anatomy/*01*", "classes"),
        ("textures/*/*label*", "classes"),
        ("outlines/hippocampus/*label*", "classes"),
    ],
)
def test_other_programs_files(real_data, pattern, kind):
    judged = {path.name: kind_of(io.read(path)) for path in real_data.folder().glob(pattern)}
    assert judged
    assert {name: each for name, each in judged.items() if each not in (kind, "mask")} == {}


def test_a_large_crowded_image_is_judged_like_a_small_one():
    cells = np.kron(np.arange(1, 70**2 + 1).reshape(70, 70), np.ones((30, 30), np.uint16))
    assert judge_kind(cells) is Kind.SUPERPIXELS
    assert judge_kind(np.pad(cells, 1)) is Kind.OBJECTS
    assert judge_kind(cells % 300) is Kind.CLASSES
