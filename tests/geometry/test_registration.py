from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import Cancelled, SegscopeError, geometry, io, samples, watching
from napari_segscope.geometry import Scan
from napari_segscope.geometry.registration import rigid_fit
from tests.geometry.test_grids import motion


def moved_and_inverted(head, seed):
    """The head turned by 10 degrees and shifted by 10 mm within its grid, and that motion."""
    axis, way = (v / np.linalg.norm(v) for v in np.random.default_rng(seed).normal(size=(2, 3)))
    centre = motion([0, 0, 0], (head.affine @ [*np.divide(head.shape, 2), 1])[:3])
    true = centre @ motion(10 * axis, 10 * way) @ np.linalg.inv(centre)
    mapping = np.linalg.inv(true @ head.affine) @ head.affine
    data = ndimage.affine_transform(head.data.astype(np.float32), mapping, order=1)
    return replace(head, data=data.max() - data), true


def worst_error_in_voxels(found, true, head):
    inside = np.argwhere(head.data[::4, ::4, ::4] > head.data.mean()) * 4
    difference = np.linalg.solve(head.affine, (found - true) @ head.affine)[:3]
    return np.linalg.norm(difference @ np.c_[inside, np.ones(len(inside))].T, axis=0).max()


@pytest.fixture(scope="module")
def head():
    phantom = samples.brain_phantom((56, 72, 60), noise=3)
    return Scan.placed(np.pad(phantom.image, 5), np.diag([*phantom.spacing, 1]))


@pytest.mark.parametrize("seed", range(2))
def test_a_moved_head_of_another_contrast_comes_back(head, seed):
    moved, true = moved_and_inverted(head, seed)
    assert worst_error_in_voxels(rigid_fit(moved, head), true, head) < 0.5


@pytest.mark.parametrize("name", ["patient01_study1_T1W", "patient12_study2_FLAIR"])
def test_a_real_head_comes_back(real_data, name):
    head = io.read(real_data.folder() / "heads" / "clinical" / f"{name}.nii.gz")
    moved, true = moved_and_inverted(head, 0)
    assert worst_error_in_voxels(rigid_fit(moved, head), true, head) < 0.5


def test_headers_far_apart_are_no_obstacle_and_every_run_is_the_same(head):
    far = replace(head, affine=motion([0, 5, 0], [400, -300, 0]) @ head.affine)
    back = geometry.register(far, like=head)
    assert np.corrcoef(back.data.ravel(), head.data.ravel())[0, 1] > 0.999
    np.testing.assert_array_equal(geometry.register(far, like=head).data, back.data)


def test_unrelated_images_are_refused(head):
    noise = replace(head, data=np.random.default_rng(0).random(head.shape))
    with pytest.raises(SegscopeError, match="could not be fitted"):
        geometry.register(noise, like=head)


def test_it_can_be_cancelled_between_steps(head):
    allowed = iter(range(30))

    def stop(*_):
        if next(allowed, None) is None:
            raise Cancelled

    with pytest.raises(Cancelled), watching(stop):
        geometry.register(head, like=head)
