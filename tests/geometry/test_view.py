import numpy as np
import pytest

from napari_segscope.geometry import Scan
from napari_segscope.geometry.view import ScanView
from support.motions import motion

FIRST = Scan.placed(
    np.zeros((20, 24, 10)), motion([8, 0, -5], [-9, -11, -13]) @ np.diag([1, 1, 3, 1])
)


def later(seed):
    random = np.random.default_rng(seed)
    axes = np.diag([*random.choice([-1.3, -0.8, 0.9, 2], 3), 1])[:, [*random.permutation(3), 3]]
    affine = motion(random.uniform(-20, 20, 3), random.uniform(-9, 9, 3)) @ axes
    scan = Scan.placed(random.integers(1, 9, (14, 17, 12), np.uint8), affine)
    return scan, ScanView.of(scan, ScanView.of(FIRST).to_patient), random


@pytest.mark.parametrize("seed", range(5))
def test_every_shown_voxel_is_the_one_that_lies_there(seed):
    scan, view, _ = later(seed)
    shown = view.show(scan.data)
    index = np.c_[np.argwhere(shown), np.ones(np.count_nonzero(shown))].T
    own = np.linalg.solve(scan.affine, view.to_patient @ view.placement @ index)[:3]
    assert (shown[shown > 0] == scan.data[*own.round().astype(int)]).mean() > 0.999
    assert np.count_nonzero(shown) == pytest.approx(scan.data.size, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_labels_go_back_whole_and_an_edit_comes_back_where_it_was_made(seed):
    scan, view, _ = later(seed)
    shown = view.show(scan.data)
    np.testing.assert_array_equal(view.to_file(shown, scan.data), scan.data)
    middle = tuple(slice(n // 2 - 2, n // 2 + 2) for n in shown.shape)
    shown[middle] = 77
    saved = view.to_file(shown, scan.data)
    assert (view.show(saved)[middle] == 77).all()
    assert (saved == 77).sum() == pytest.approx(64, rel=0.3)
    np.testing.assert_array_equal(saved[saved != 77], scan.data[saved != 77])


def test_a_parallel_scan_is_not_resampled_and_its_boxes_map_back():
    affine = FIRST.affine @ np.diag([-0.5, 2, 1, 1])[:, [2, 0, 1, 3]]
    scan = Scan.placed(np.arange(5 * 6 * 7).reshape(5, 6, 7), affine)
    view, box = ScanView.of(scan, ScanView.of(FIRST).to_patient), np.s_[1:2, 0:3, 2:6]
    assert not view.is_resampled
    shown = view.show(scan.data)
    np.testing.assert_array_equal(view.show(scan.data[view.box_in_file(box)]), shown[box])
    assert shown[*view.index_shown((1, 2, 3)).round().astype(int)] == scan.data[1, 2, 3]
