import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import expand_labels, find_boundaries

from napari_segscope import Cancelled, SegscopeError, metrics, watching
from napari_segscope.ndimage import flooding
from napari_segscope.segment.objects.cells import cells, grow_cells

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def tissue(counts=(5, 5), spacing=(1, 1), width=30):
    """A seed in each cell, and the cells, which fill the image."""
    random, spacing = np.random.default_rng(0), np.array(spacing)
    corners = np.indices(counts).reshape(len(counts), -1).T
    centres = (corners + random.uniform(0.25, 0.75, corners.shape)) * width / spacing
    seeds = np.zeros((np.array(counts) * width / spacing).astype(int), np.int32)
    seeds[*centres.astype(int).T] = np.arange(1, len(centres) + 1)
    return seeds, expand_labels(seeds, 9 * width, spacing)


def recorded(clean, noise=10):
    return np.random.default_rng(1).normal(ndimage.gaussian_filter(1.0 * clean, 1), noise)


SEEDS, CELLS = tissue()
WALLS = find_boundaries(CELLS)


@pytest.mark.parametrize("sign", [1, -1])
def test_cells_from_broken_and_unevenly_stained_walls(sign):
    whole = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=WALLS.shape), 2) > -0.17
    result = cells(sign * recorded(WALLS * whole * np.linspace(60, 180, 150)))
    assert result.report["parameters"]["polarity"] == ("bright" if sign > 0 else "dark")
    assert result.report["parameters"]["size"] == pytest.approx(30, rel=0.25)
    assert metrics.panoptic_quality(result.labels, CELLS) > 0.9
    assert result.summary == "Found 25 objects."


def test_cells_in_a_volume_with_thick_slices():
    _, truth = tissue((2, 3, 3), (2, 1, 1))
    result = cells(recorded(100 * find_boundaries(truth)), spacing=(2, 1, 1))
    assert metrics.object_f1(result.labels, truth) == 1


def test_noise_is_not_passed_off_as_cells():
    assert "no clear walls" in cells(recorded(0 * WALLS)).summary


def test_nuclei_grow_to_the_walls_and_keep_their_ids():
    ids = np.r_[0, np.random.default_rng(0).permutation(25) * 10**8 + 3].astype(np.uint32)
    nuclei = ids[expand_labels(np.roll(SEEDS, 4, axis=1), 4)]
    result = grow_cells(nuclei, recorded(100 * WALLS), stained="walls")
    assert np.mean(result.labels == ids[CELLS]) > 0.95
    assert result.table["label"].tolist() == sorted(ids[1:])
    assert result.summary == "Found 25 objects."


def test_nuclei_grow_through_the_cytoplasm_and_no_further():
    nuclei, truth = expand_labels(SEEDS, 5), expand_labels(SEEDS, 13)
    image = recorded(20 + 100 * (truth > 0) - 90 * (nuclei > 0))
    grown = grow_cells(nuclei, image).labels
    assert metrics.panoptic_quality(grown, truth) > 0.88
    np.testing.assert_array_equal(grown[nuclei > 0], nuclei[nuclei > 0])
    near = grow_cells(nuclei, image, distance=1.5, spacing=(0.5, 0.5)).labels
    np.testing.assert_array_equal(near > 0, expand_labels(nuclei, 3) > 0)


def test_each_frame_grows_by_itself():
    nuclei = np.stack([0 * SEEDS, expand_labels(SEEDS, 4)])
    grown = grow_cells(nuclei, np.stack([100 * WALLS] * 2), stained="walls", stack_axis=0).labels
    assert not grown[0].any()
    assert metrics.object_f1(grown[1], CELLS) == 1


def test_growing_asks_which_channel():
    with pytest.raises(SegscopeError, match="2 channels; choose the one"):
        grow_cells(SEEDS, np.stack([WALLS, WALLS]), channel_axis=0)


def test_growing_can_be_cancelled_within_a_frame(monkeypatch):
    floods, flood = [], flooding._flood
    monkeypatch.setattr(flooding, "_flood", lambda *given: floods.append(flood(*given)))

    def stop(*_):
        if floods:
            raise Cancelled

    with pytest.raises(Cancelled), watching(stop):
        grow_cells(np.tile(SEEDS, (5, 5)), np.tile(WALLS, (5, 5)), stained="walls")
    assert len(floods) == 1
