"""A click gives one more object of the kind that the labels hold."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import expand_labels, find_boundaries

from napari_segscope import SegscopeError, annotation, metrics, samples, segment
from napari_segscope.annotation.object_edits import split_between_parts
from napari_segscope.annotation.object_source import ImageOnLabels, ObjectSource
from support import nuclei_sets
from support.nuclei_annotator import Annotator
from tests.segment.objects.scenes import NUCLEI, middle_of, section

CELLS = expand_labels(NUCLEI.truth, 400)
WALLS = samples.add_noise(ndimage.gaussian_filter(np.float32(find_boundaries(CELLS)), 1))


def without(labels, label):
    return labels * (labels != label)


def overlap_of(source, label, truth=NUCLEI.truth):
    added = np.zeros(truth.shape, bool)
    added[source.object_at(middle_of(label), (0, 1))] = True
    assert not source.labels[added].any()
    return np.count_nonzero(added & (truth == label)) / np.count_nonzero(added | (truth == label))


@pytest.mark.parametrize("method", ["nuclei", "objects", ""])
@pytest.mark.parametrize("label", [7, 30, 44])
def test_a_click_gives_a_missed_nucleus_of_a_section(method, label):
    image = ImageOnLabels(section(), None, "auto")
    source = ObjectSource(without(NUCLEI.truth, label), [image], method)
    assert source.helper is not None
    assert overlap_of(source, label) > 0.8


def test_of_several_channels_it_takes_the_one_that_shows_the_labels():
    images = [ImageOnLabels(each) for each in (NUCLEI.image[::-1], WALLS, NUCLEI.image)]
    assert overlap_of(ObjectSource(without(NUCLEI.truth, 30), images), 30) > 0.8


@pytest.mark.parametrize("method", ["cells", "grow_cells"])
def test_among_cells_a_click_on_a_nucleus_gives_its_cell(method):
    settings = {"stained": "walls"} if method == "grow_cells" else {}
    source = ObjectSource(without(CELLS, 30), [ImageOnLabels(WALLS)], method, settings)
    source.nuclei = [ImageOnLabels(NUCLEI.image)]
    assert overlap_of(source, 30, CELLS) > 0.8


def test_the_network_is_not_asked_about_cracks():
    tile = samples.cracked_tile()
    assert ObjectSource(1 * (tile.truth == 1), [ImageOnLabels(tile.image)]).helper is None


def test_a_click_on_an_object_is_refused():
    source = ObjectSource(NUCLEI.truth, [ImageOnLabels(NUCLEI.image)], "nuclei")
    with pytest.raises(SegscopeError, match="has a label already"):
        source.object_at(middle_of(30), (0, 1))


def test_two_clicks_part_each_merged_pair_where_the_nuclei_meet():
    pieces, count = ndimage.label(NUCLEI.truth)
    source = ObjectSource(pieces, [ImageOnLabels(NUCLEI.image)], "nuclei")
    groups = [np.unique(NUCLEI.truth[pieces == piece]) for piece in range(1, count + 1)]
    pairs = [group for group in groups if len(group) == 2]
    assert pairs
    for pair in pairs:
        clicks = [middle_of(label) for label in pair]
        piece = pieces[clicks[0]]
        pixels, values = split_between_parts(pieces, source.parts_at(clicks), piece, count, (1, 1))
        assert set(values) == {count + 1}
        assert np.mean(NUCLEI.truth[pixels] == pair[1]) > 0.9
        assert len(values) == pytest.approx(np.count_nonzero(NUCLEI.truth == pair[1]), rel=0.15)


def test_next_doubt_goes_first_to_a_nucleus_that_the_network_is_sure_of_and_that_is_bare():
    doubted = annotation.object_doubts(without(NUCLEI.truth, 30), section())
    first = doubted.iloc[0]
    assert first["mistake"] == "miss"
    assert NUCLEI.truth[first["position_0"], first["position_1"]] == 30


def test_a_real_section_is_corrected_in_few_actions(real_data):
    image, truth, _ = next(nuclei_sets.labelled("monuseg"))
    annotator = Annotator(image, segment.nuclei(image).labels, truth)
    annotator.correct(0.98)
    assert metrics.object_f1(annotator.labels, truth) >= 0.98
    assert annotator.actions.total() < 0.5 * (len(np.unique(truth)) - 1)


def test_a_click_on_bare_ground_adds_nothing_larger_than_a_nucleus(real_data):
    image, truth = next(iter(real_data.nuclei()))
    source = ObjectSource(truth, [ImageOnLabels(image)], "nuclei")
    for pixel in np.argwhere(ndimage.distance_transform_edt(truth == 0) > 10)[::2000]:
        with suppress(SegscopeError):
            assert (
                len(source.object_at(tuple(pixel), (0, 1))[0])
                < 2 * np.bincount(truth.flat)[1:].max()
            )


def test_what_was_never_looked_for_is_not_missed():
    upper = np.indices(NUCLEI.truth.shape)[0] < 190
    labels = without(NUCLEI.truth, 7) * upper
    source = ObjectSource(labels, [ImageOnLabels(NUCLEI.image)], "nuclei", mask=upper)
    missed = source.doubts(labels).query("mistake == 'miss'")
    assert upper[missed["position_0"], missed["position_1"]].all()
    source.mask = None
    assert len(source.doubts(labels).query("mistake == 'miss'")) > 20
    source.is_selection = True
    assert source.doubts(labels).query("mistake == 'miss'").empty
