import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label

from napari_segscope import measure
from napari_segscope.core.progress import Cancelled
from napari_segscope.core.resuming import keeping_tiles
from napari_segscope.io.tile_folder import TileFolder
from napari_segscope.ndimage import object_groups
from napari_segscope.segment.tiling.running import Tiling, label_tiles
from napari_segscope.segment.tiling.survey import CELL, occupied_boxes


def blobs(seed, shape=(300, 410)):
    noise = np.random.default_rng(seed).normal(size=shape)
    field = ndimage.gaussian_filter(noise, 2.5)
    return field > 1.2 * field.std()


def stitched(finder, shape, side=128, rim=32, slack=4):
    tiling = Tiling(shape, side, rim, slack)
    return label_tiles("Finding", finder, tiling, tiling.cores(), "key")


def assert_same_objects(found, expected):
    pairs = np.unique(np.stack([found.ravel(), expected.ravel()]), axis=1)
    assert pairs.shape[1] == len(np.unique(found)) == len(np.unique(expected))


@pytest.mark.parametrize("seed", range(6))
def test_no_object_is_cut_or_doubled_and_ids_have_no_gaps(seed):
    mask = blobs(seed)
    found = stitched(lambda box: label(mask[box]), mask.shape)
    labels = found.array().compute()
    assert_same_objects(labels, label(mask))
    np.testing.assert_array_equal(np.unique(labels), np.arange(found.count + 1))
    for step in (2, 8, 16):
        np.testing.assert_array_equal(found.array(step), labels[::step, ::step])


@pytest.mark.parametrize("shift", [1, -1], ids=["both disown it", "both claim it"])
def test_an_object_on_a_seam_is_found_once_though_the_tiles_disagree(shift):
    def finder(box):
        labels = np.zeros((128, 256), int)
        centre = 128 + (shift if box[1].start == 0 else -shift)
        labels[50:60, centre - 5 : centre + 5] = 1
        return labels[box]

    found = stitched(finder, (128, 256))
    assert (found.count, np.count_nonzero(found.array().compute())) == (1, 100)


def test_a_tile_looks_further_for_an_object_that_is_longer_than_its_rim():
    mask = np.zeros((256, 512), bool)
    mask[100:105, 220:300] = True
    found = stitched(lambda box: label(mask[box]), mask.shape, side=256, rim=16)
    assert_same_objects(found.array().compute(), label(mask))


def test_a_run_goes_on_from_its_kept_tiles_and_redoes_a_damaged_one(tmp_path):
    mask = blobs(0)
    calls = []

    def finder(box):
        calls.append(box)
        if len(calls) == 8:
            raise Cancelled
        return label(mask[box])

    with keeping_tiles(TileFolder(tmp_path)):
        with pytest.raises(Cancelled):
            stitched(finder, mask.shape)
        kept = sorted(tmp_path.glob("*.npz"))
        kept[0].write_bytes(kept[0].read_bytes()[:200])
        n_before = len(calls)
        found = stitched(finder, mask.shape)
    assert len(kept) >= 7
    assert len(calls) - n_before == 12 - len(kept) + 1
    assert_same_objects(found.array().compute(), label(mask))


def test_objects_are_measured_whole_in_whichever_group(monkeypatch):
    monkeypatch.setattr(object_groups, "_GROUP_SIDE", 64)
    labels = label(blobs(1))
    parts = object_groups.tables_by_groups(labels, lambda part, box: measure.regions(part))
    table = object_groups.joined_by_label(parts)
    expected = measure.regions(labels)
    np.testing.assert_allclose(table, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_separate_boxes_hold_every_occupied_cell(seed):
    is_occupied = np.random.default_rng(seed).random((10, 10)) < 0.04
    is_occupied[1 + seed, 4] = True
    box = np.s_[32:608, 32:608]
    times_covered = np.zeros((10 * CELL, 10 * CELL), np.uint8)
    for each in occupied_boxes(box, is_occupied, 32):
        assert each[0].start % 32 == each[1].start % 32 == 0
        times_covered[each] += 1
    wanted = is_occupied.repeat(CELL, 0).repeat(CELL, 1)[box]
    assert times_covered.max() == 1
    assert times_covered[box][wanted].all()
    assert times_covered.sum() == times_covered[box].sum() < 0.6 * wanted.size
