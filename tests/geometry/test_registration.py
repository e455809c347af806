from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_segscope import Cancelled, SegscopeError, geometry, io, samples, watching
from napari_segscope.geometry import Scan
from napari_segscope.geometry.registration import rigid_fit
from support.motions import in_plane, motion, moved_and_inverted, view_of, worst_error_in_voxels


def nuclei(shape, count, seed):
    """Blobs of uneven brightness at random places."""
    rng = np.random.default_rng(seed)
    field = np.zeros(shape)
    field[*rng.integers(0, shape, (count, len(shape))).T] = rng.uniform(1, 3, count)
    field = ndimage.gaussian_filter(field, 3)
    return field / field.max()


@pytest.fixture(scope="module")
def head():
    phantom = samples.brain_phantom((56, 72, 60), noise=3)
    return Scan.placed(np.pad(phantom.image, 5), np.diag([*phantom.spacing, 1]))


@pytest.mark.parametrize(("seed", "degrees"), [(0, 10), (1, 10), (2, 75), (3, 130), (4, 180)])
def test_a_moved_head_of_another_contrast_comes_back(head, seed, degrees):
    moved, true = moved_and_inverted(head, seed, degrees)
    assert worst_error_in_voxels(rigid_fit(moved, head), true, head) < 0.5


@pytest.mark.parametrize("name", ["patient01_study1_T1W", "patient12_study2_FLAIR"])
def test_a_real_head_comes_back(real_data, name):
    head = io.read(real_data.folder() / "heads" / "clinical" / f"{name}.nii.gz")
    moved, true = moved_and_inverted(head, 0)
    assert worst_error_in_voxels(rigid_fit(moved, head), true, head) < 0.5


@pytest.mark.parametrize("degrees", 180 * np.eye(3))
def test_a_head_that_its_header_turns_half_round_comes_back(head, degrees):
    true = motion(degrees, [0, 0, 0])
    turned = replace(head, affine=true @ head.affine)
    assert worst_error_in_voxels(rigid_fit(turned, head), true, head) < 0.2


def test_a_real_t2_fits_its_t1_alike_from_any_turn_and_its_mirror_image_does_not(real_data):
    folder = real_data.folder() / "heads" / "clinical"
    t1, t2 = (io.read(folder / f"patient01_study1_{name}.nii.gz") for name in ("T1W", "T2W"))
    turn = motion([100, -120, 40], [50, 0, -80])
    found = rigid_fit(replace(t2, affine=turn @ t2.affine), t1)
    assert worst_error_in_voxels(found, turn @ rigid_fit(t2, t1), t1) < 0.5
    with pytest.raises(SegscopeError, match="mirror image"):
        rigid_fit(replace(t2, data=t2.data[::-1]), t1)


@pytest.mark.parametrize(
    ("shape", "degrees", "shift"),
    [
        ((256, 256), 0, (43, 21)),
        ((256, 256), 0, (-128, 30)),
        ((256, 256), 180, (40, -40)),
        ((200, 300), 67, (-50, 20)),
        ((90, 90), -140, (70, -60)),
        ((400, 400), 25, (30, 30)),
    ],
)
def test_a_field_of_nuclei_is_found_at_any_turn_and_shift(shape, degrees, shift):
    field = nuclei((600, 600), 900, seed=0)
    first, to_first = view_of(field, (256, 256), np.eye(3), (0, 0))
    # The second stain is dark where the first is bright, and not in proportion.
    second, to_second = view_of(1 - np.sqrt(field), shape, in_plane(degrees), shift)
    difference = rigid_fit(second, first) - np.linalg.solve(to_second, to_first)
    assert np.abs(difference @ [[0, 255], [0, 255], [0, 0], [1, 1]]).max() < 0.5


@pytest.mark.parametrize(
    ("shape", "degrees"), [((56, 56, 56), (50, -110, 80)), ((14, 110, 110), (140, 0, 0))]
)
def test_a_stack_of_nuclei_is_found_at_any_turn_and_shift(shape, degrees):
    field = nuclei(np.add(shape, 50), 900, seed=1)
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    first, to_first = view_of(field, shape, np.eye(3), (0, 0, 0))
    second, to_second = view_of(field, shape, turn, (2, 12, -10))
    true = np.linalg.solve(to_second, to_first)
    assert worst_error_in_voxels(rigid_fit(second, first), true, first) < 0.5


def test_a_thin_slab_is_found_in_its_head(head):
    slab = replace(head, data=head.data[:, :, 38:42])
    true = motion([0, 0, 0], -38 * head.affine[:3, 2])
    assert worst_error_in_voxels(rigid_fit(slab, head), true, slab) < 2


def test_a_symmetric_image_is_not_turned_for_nothing():
    box = np.pad(np.ones((40, 60)), ((40, 48), (30, 38)))
    first, second = np.random.default_rng(0).normal([box, np.roll(box, (-10, 20), (0, 1))], 0.02)
    found = rigid_fit(geometry.as_scan(second), geometry.as_scan(first))
    np.testing.assert_allclose(found, motion([0, 0, 0], [-10, 20, 0]), atol=0.2)


def test_hot_and_missing_pixels_do_not_matter():
    first = nuclei((200, 200), 100, seed=2)
    second = np.roll(first, 35, axis=0)
    second[::47, ::43] = 1e6
    second[100:120, 100:120] = np.nan
    found = rigid_fit(geometry.as_scan(second), geometry.as_scan(first))
    np.testing.assert_allclose(found, motion([0, 0, 0], [35, 0, 0]), atol=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_nearly_aligned_channels_with_little_in_common_are_fitted(seed):
    shared, first, second = (nuclei((300, 300), 400, seed + each) for each in (0, 10, 20))
    moved = ndimage.shift(second + 0.6 * shared, (8, 6), mode="nearest")
    found = rigid_fit(geometry.as_scan(moved), geometry.as_scan(first + 0.6 * shared))
    np.testing.assert_allclose(found @ [150, 150, 0, 1], [158, 156, 0, 1], atol=1.5)


@pytest.mark.parametrize("seed", range(3))
def test_another_field_of_nuclei_is_refused(seed):
    first, second = (nuclei((256, 256), 20 * 3**seed, each) for each in (seed, seed + 10))
    with pytest.raises(SegscopeError, match="could not be fitted"):
        geometry.register(second, like=first)


@pytest.mark.parametrize("shape", [(200, 200), (48, 48, 48)])
def test_a_mirror_image_is_refused_as_one(shape):
    field = nuclei(shape, 100, seed=3)
    with pytest.raises(SegscopeError, match="mirror image"):
        geometry.register(field[::-1], like=field)


def test_what_cannot_be_registered_gets_a_sentence(head):
    axial = replace(head, data=head.data[:, :, 30:31])
    for image, like, cause in [
        (axial, head, "single slice"),
        (axial, replace(head, data=head.data[30:31]), "right angles"),
        (replace(head, data=0 * head.data), head, "blank"),
        (replace(head, data=head.data[30:31, 30:31]), head, "mere line"),
    ]:
        with pytest.raises(SegscopeError, match=cause):
            geometry.register(image, like=like)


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
