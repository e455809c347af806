import numpy as np
import pytest
from skimage.draw import disk

from napari_segscope import samples
from napari_segscope.annotation import (
    Corrections,
    Tour,
    doubt,
    joining,
    splitting,
    swept,
    trace,
)
from napari_segscope.annotation.object_edits import (
    pixels_in_loop,
    redraw_object,
    split_between_parts,
)
from napari_segscope.core.errors import SegscopeError


def applied(labels, edit):
    edited = labels.astype(int)
    edited[edit[0]] = edit[1]
    return edited


def test_a_trace_has_no_gaps_and_stays_inside():
    line = np.transpose(trace([(-5, 2.2), (6, 9), (6, 9), (3, 30)], (10, 20)))
    assert np.abs(np.diff(line, axis=0)).max() == 1
    assert (line[0, 0], line[-1, 1]) == (0, 19)


def test_a_dab_is_a_disc_in_its_slice():
    covered = swept(trace([(1, 10, 2)], (3, 20, 20)), (0, 4.5, 4.5), (3, 20, 20))
    assert set(covered[0]) == {1}
    np.testing.assert_array_equal(covered[1:], disk((10, 2), 4.5, shape=(20, 20)))


@pytest.mark.parametrize("seed", range(8))
def test_splitting_keeps_every_pixel_and_joining_reverses_it(seed):
    labels = samples.nuclei_phantom().truth
    labels = labels * (labels == seed + 1)
    angle = np.random.default_rng(seed).uniform(0, np.pi)
    centre, way = np.argwhere(labels).mean(axis=0), np.array([np.cos(angle), np.sin(angle)])
    line = trace([centre - 40 * way, centre + 40 * way], labels.shape)
    split = applied(labels, splitting(labels, line))
    assert np.array_equal(split > 0, labels > 0)
    assert 1 <= (split == seed + 1).sum() / (split == seed + 2).sum() < 1.4
    across = way[::-1] * (4, -4)
    joined = applied(split, joining(split, trace([centre - across, centre + across], split.shape)))
    assert len(np.unique(joined)) == 2


@pytest.mark.parametrize("plane", [(1, 2), (2, 0), (0, 1)])
def test_a_cut_near_the_pole_of_a_ball_goes_through_all_of_it(plane):
    ball = (np.square(np.indices((31,) * 3) - 15).sum(axis=0) < 144).astype(np.uint8)
    ends = np.full((2, 3), 5)
    ends[:, plane[0]], ends[:, plane[1]] = (6, 24), 12
    split = applied(ball, splitting(ball, trace(ends, ball.shape), plane))
    sides = np.moveaxis(split, plane[1], 0)
    assert (set(sides[:12].flat), set(sides[13:].flat)) == ({0, 2}, {0, 1})


def test_only_what_the_line_crosses_is_split():
    labels = np.zeros((20, 40), np.uint8)
    labels[2:10, 2:12] = labels[2:10, 30:34] = 1  # joined earlier
    labels[10:18, 2:12] = 2
    split = applied(labels, splitting(labels, trace([(0, 4), (12, 4)], labels.shape)))
    assert split[[5, 5, 5, 14, 14], [2, 9, 31, 2, 9]].tolist() == [3, 1, 1, 2, 2]
    with pytest.raises(SegscopeError, match="right across"):
        splitting(labels, trace([(0, 4), (6, 4)], labels.shape))


@pytest.mark.parametrize("seed", range(5))
def test_no_run_of_updates_overwrites_a_correction(seed):
    random = np.random.default_rng(seed)
    labels, painted = np.zeros(50, np.uint8), {}
    corrections = Corrections(labels.copy())
    for _ in range(30):
        new = random.integers(0, 3, 50)
        corrections.update(labels, new)
        assert labels.tolist() == [painted.get(at, label) for at, label in enumerate(new)]
        if (at := int(random.integers(50))) not in painted:
            painted[at] = labels[at] = (labels[at] + random.integers(1, 3)) % 3


def test_doubt_is_one_less_the_margin():
    memberships = np.random.default_rng(0).dirichlet([1] * 4, (6, 7)).transpose(2, 0, 1)
    ranked = np.sort(memberships, axis=0)
    expected = 1 - (ranked[-1] - ranked[-2])
    memberships[:, 0, 0] = expected[0, 0] = 0
    np.testing.assert_allclose(doubt(memberships), expected, atol=1e-6)


def test_a_tour_goes_largest_first_and_skips_what_was_seen():
    doubts = np.zeros((100, 100), np.float32)
    doubts[10:15, 10:15], doubts[50:61, 50:61], doubts[80:87, 20:27] = 1, 0.8, 0.9
    tour = Tour(doubts)
    assert tour.next_place() == (55, 55)
    tour = Tour(doubts, tour.seen)
    assert list(iter(tour.next_place, None)) == [(83, 23), (12, 12)]


def test_a_long_place_is_visited_part_by_part():
    doubts = np.zeros((20, 128), np.float32)
    doubts[8:12] = 1
    stops = np.sort([x for _, x in iter(Tour(doubts).next_place, None)])
    assert 16 < np.diff(stops).min() <= np.diff(stops).max() <= 33


@pytest.mark.parametrize("restored", [False, True])
def test_painting_the_automatic_label_back_into_a_correction_is_a_correction(restored):
    labels = np.ones(8, np.uint8)
    kept = Corrections(labels.copy())
    for stroke, label in (([0, 1, 2, 3], 2), ([3, 4], 1)):
        labels[stroke] = label
        kept.hold([(np.array(stroke),)], label)
    if restored:
        kept = Corrections.from_arrays(kept.arrays())
    kept.update(labels, np.array(3))
    assert labels.tolist() == [2, 2, 2, 1, 1, 3, 3, 3]


def test_two_clicks_part_an_object_at_its_neck():
    labels = np.zeros((60, 90), int)
    labels[disk((30, 25), 20)] = labels[disk((30, 53), 11)] = 7
    clicks = [(np.array([30]), np.array([x])) for x in (38, 58)]
    parted = applied(labels, split_between_parts(labels, clicks, 7, 9, (1, 1)))
    np.testing.assert_array_equal(parted > 0, labels > 0)
    assert set(parted[:, :42].flat) == {0, 7}
    assert set(parted[:, 46:].flat) == {0, 10}


def loop(centre, radius):
    angles = np.linspace(0, 2 * np.pi, 40)
    rows = centre[-2] + radius * np.sin(angles)
    columns = centre[-1] + radius * np.cos(angles)
    return np.column_stack([np.tile(centre[:-2], (40, 1)), rows, columns])


def test_a_loop_replaces_what_it_encloses_and_trims_the_rest_in_its_slice():
    labels = np.zeros((3, 60, 90), int)
    labels[:, 22:38, 20:43] = 4
    labels[:, 25:30, 15:19] = 5
    labels[:, 20:40, 43:70] = 6
    inside = pixels_in_loop(loop((1, 30, 30), 15), (1, 2), labels.shape)
    assert len(inside[0]) == pytest.approx(np.pi * 15**2, rel=0.02)
    expected = labels.copy()
    expected[1][np.isin(labels[1], (4, 5))] = 0
    expected[inside] = 4
    np.testing.assert_array_equal(
        applied(labels, redraw_object(labels, inside, (1, 2), 9)), expected
    )


def test_a_loop_on_bare_ground_is_a_new_object():
    labels = np.zeros((60, 90), int)
    inside = pixels_in_loop(loop((2, 30), 9), (0, 1), labels.shape)
    assert np.unique(applied(labels, redraw_object(labels, inside, (0, 1), 9))).tolist() == [0, 9]
    with pytest.raises(SegscopeError, match="right around"):
        pixels_in_loop(np.array([[5.0, 5], [5, 40]]), (0, 1), labels.shape)


def test_two_clicks_in_an_object_without_a_neck_part_it_midway():
    labels = np.zeros((60, 90), int)
    labels[disk((30, 40), 20)] = 7
    clicks = [(np.array([30]), np.array([x])) for x in (25, 46)]
    parted = applied(labels, split_between_parts(labels, clicks, 7, 9, (1, 1)))
    np.testing.assert_array_equal(parted == 10, (labels > 0) & (np.arange(90) > 35))
