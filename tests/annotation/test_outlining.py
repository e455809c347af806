import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from skimage.graph import MCP_Geometric

from napari_segscope import SegscopeError, annotation, set_threads
from napari_segscope.annotation.clicking import object_at
from napari_segscope.annotation.outlining import Outliner
from napari_segscope.geometry import Scan
from napari_segscope.ndimage.diffusion import diffuse
from napari_segscope.ndimage.geodesic import geodesic_distance

SHAPE = (40, 60, 100)
GRID = np.indices(SHAPE)


def ball(centre, radii):
    return np.linalg.norm((GRID.T - centre) / radii, axis=-1).T < 1


LEFT, RIGHT = ball((20, 30, 25), (12, 10, 11)), ball((18, 28, 70), (8, 9, 9))


def noisy(clean, noise=0.2):
    return (clean + np.random.default_rng(0).normal(0, noise, clean.shape)).astype(np.float32)


IMAGE = noisy(LEFT | RIGHT)


def strokes(truth, label=2, axis=0, gap=5):
    drawn = np.zeros(truth.shape, np.uint16)
    slices, out = np.moveaxis(truth, axis, 0), np.moveaxis(drawn, axis, 0)
    at = slices.sum(axis=(1, 2)).argmax()
    y, x = np.rint(ndimage.center_of_mass(slices[at])).astype(int)
    out[at][ndimage.distance_transform_edt(~slices[at]).round() == gap] = 1
    out[at, y, x - 3 : x + 4] = label
    return drawn


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_slice_of_any_plane_gives_that_structure_and_not_its_twin(axis):
    result = annotation.outline(IMAGE, strokes(LEFT, 300, axis))
    assert dice(result.labels == 300, LEFT) > 0.96
    assert result.table[["label", "count"]].to_numpy().tolist() == [
        [300, (result.labels > 0).sum()]
    ]


@pytest.mark.parametrize("second", [2, 5])
def test_two_rings_give_two_structures(second):
    right = np.roll(RIGHT, 2, axis=0)  # onto the same slice
    labels = annotation.outline(noisy(LEFT | right), strokes(LEFT) + strokes(right, second)).labels
    assert dice(labels > 0, LEFT | right) > 0.96
    assert labels[20, 30, [25, 70]].tolist() == [2, second]


def test_thick_slices_dark_structures_colour_and_2d():
    thick = Scan.picture(-IMAGE[::4], (4e-3, 1e-3, 1e-3), "mm")
    assert dice(annotation.outline(thick, strokes(LEFT[::4])).labels > 0, LEFT[::4]) > 0.93
    colour = np.stack([IMAGE, 1 - IMAGE, noisy(0 * IMAGE)[::-1]], axis=-1)
    assert dice(annotation.outline(colour, strokes(LEFT)).labels > 0, LEFT) > 0.95
    assert dice(annotation.outline(IMAGE[20], strokes(LEFT[20:21])[0]).labels > 0, LEFT[20]) > 0.96


def test_a_clear_tube_is_followed_to_its_ends():
    tube = ball((20, 30, 50), (5, 5, 1e9)) & (np.abs(GRID[2] - 50) < 45)
    drawn = np.roll(strokes(tube, axis=2), 30, axis=2)
    assert dice(annotation.outline(noisy(tube, 0.1), drawn).labels > 0, tube) > 0.95
    drawn[10:30, 38, 40] = 1
    assert dice(annotation.outline(noisy(tube, 0.1), drawn).labels > 0, tube) > 0.95


def test_a_stroke_on_another_slice_adds_or_takes_away():
    lump = ball((33, 30, 30), (6, 7, 7)) & ~LEFT
    drawn, image = strokes(LEFT), noisy(LEFT | lump, 0.35)
    for label in (1, 2):
        drawn[34, 30, 25:36] = drawn[34, 25:36, 30] = label
        share = (annotation.outline(image, drawn).labels[lump] > 0).mean()
        assert share < 0.2 if label == 1 else share > 0.85


def test_strokes_need_not_share_a_slice_or_close():
    drawn = strokes(LEFT)
    drawn[:, :, :33][drawn[:, :, :33] == 1] = 0
    assert dice(annotation.outline(IMAGE, drawn).labels > 0, LEFT) > 0.9
    drawn = 2 * (strokes(LEFT) == 2)
    drawn[5, 20:40, 25] = 1
    assert dice(annotation.outline(IMAGE, drawn).labels > 0, LEFT) > 0.9


def test_the_ring_gives_the_shape_where_the_image_shows_none_but_not_against_it():
    y, x = np.indices((100, 100)) - 50
    radius, angle = np.hypot(y, x), np.arctan2(y, x)
    star = radius < 26 + 11 * np.cos(5 * angle)
    drawn = strokes(star[None], gap=4)[0]
    drawn[50, 40:75] = 2
    hidden = noisy(star | ((x < -12) & (radius < 45)), 0.1)  # two arms merge with their like
    assert dice(annotation.outline(hidden, drawn).labels > 0, star) > 0.93
    drawn = np.where(drawn == 2, 2, radius.round() == 41)
    assert dice(annotation.outline(noisy(star), drawn).labels > 0, star) > 0.98


def test_a_click_on_a_faint_lesion_does_not_take_the_whole_head():
    y, x = np.indices((200, 200)) - 100
    lesion = np.hypot(y - 20, (x + 25) / 1.3) < 22
    image = noisy(3 * (np.hypot(y, x) < 85) + lesion)
    found = np.zeros(image.shape, bool)
    found[object_at(Outliner(image), (115, 80), (0, 1), found)] = True
    assert dice(found, lesion) > 0.93


def test_type_scale_order_threads_and_bad_pixels_change_nothing():
    whole, drawn = np.clip(100 * IMAGE + 70, 0, 255).astype(np.uint8), strokes(LEFT)
    expected = annotation.outline(whole, drawn).labels
    spoilt = whole.astype(np.float32)
    spoilt[20, 30, 8], spoilt[21, 44, 25], spoilt[20, 12, 12] = np.nan, np.inf, 1e9
    set_threads(1)
    try:
        for image in (np.asfortranarray(whole), whole * 1e-6 - 3e-4, da.from_array(whole), spoilt):
            assert (annotation.outline(image, drawn.T.copy().T).labels != expected).sum() < 10
    finally:
        set_threads(None)
    series = annotation.outline(np.stack([whole, whole]), np.stack([0 * drawn, drawn])).labels
    np.testing.assert_array_equal(series, [0 * expected, expected])


def test_only_the_part_around_the_structure_is_read():
    read = []

    def block(block_id):
        read.append(block_id)
        return IMAGE if block_id == (0, 0, 0) else 0 * IMAGE

    huge = da.map_blocks(
        block, chunks=[(n,) * 20 for n in SHAPE], dtype="f4", meta=IMAGE[:0, :0, :0]
    )
    drawn = strokes(LEFT)
    pixels, _ = Outliner(huge).outline(np.nonzero(drawn == 2), np.nonzero(drawn == 1))
    assert LEFT[pixels].mean() > 0.97
    assert len(set(read)) <= 2


def test_what_is_lacking_is_named():
    drawn = strokes(LEFT)
    for given, cause in [
        (drawn * (drawn == 2), "draw a ring of label 1"),
        (drawn == 1, "draw a stroke inside"),
        (0 * drawn, "draw both"),
        (drawn[1:], "choose one made on this image"),
        (drawn / 3, "fractions"),
    ]:
        with pytest.raises(SegscopeError, match=cause):
            annotation.outline(IMAGE, given)


def test_a_click_adds_an_object_in_3d_or_beside_one_that_is_labelled():
    taken = np.zeros(SHAPE, np.uint8)
    taken[object_at(Outliner(IMAGE), (19, 31, 73), (0, 2), taken)] = 1
    assert dice(taken > 0, RIGHT) > 0.95
    neighbour = np.roll(LEFT[20], 19, axis=1) & ~LEFT[20]
    taken = neighbour.astype(np.uint8)
    taken[object_at(Outliner(noisy(LEFT[20] | neighbour)), (33, 22), (0, 1), taken)] = 2
    assert dice(taken == 2, LEFT[20]) > 0.95
    np.testing.assert_array_equal(taken == 1, neighbour)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_click_on_nothing_adds_nothing(noise):
    blank = np.zeros((90, 90), np.uint8)
    for pixel in [(45, 45), (20, 70), (0, 3)]:
        with pytest.raises(SegscopeError, match="Nothing stands out"):
            object_at(Outliner(noisy(blank, noise)), pixel, (0, 1), blank)


def test_geodesic_distances_are_nearly_those_of_dijkstra():
    costs = 1 + np.random.default_rng(0).random((6, 12, 14)).astype(np.float32)
    seeds = np.zeros(costs.shape, bool)
    seeds[2, 7, 3] = True
    expected = MCP_Geometric(costs, sampling=(2, 1, 1)).find_costs([(2, 7, 3)])[0]
    found = geodesic_distance(seeds, costs, (2, 1, 1))
    assert (found > expected - 1e-4).all()
    assert found.mean() == pytest.approx(expected.mean(), rel=0.01)


def test_diffusion_solves_its_equations():
    field, guide = np.random.default_rng(0).normal(size=(2, 4, 5, 6)).astype(np.float32)
    found = diffuse(field, np.float32(1), guide[None], (2, 1, 1), 2, 60)
    residual = found - field
    for axis, step in enumerate((2, 1, 1)):
        flow = np.diff(found, axis=axis) * (2 / step) ** 2 / (1 + np.diff(guide, axis=axis) ** 2)
        residual -= np.diff(flow, axis=axis, prepend=0, append=0)
    np.testing.assert_allclose(residual, 0, atol=1e-4)


def slanted_organ():
    """It is five times as long as its radius each way, and passes close by its like."""
    z, y, x = GRID
    organ = np.hypot(np.hypot(z - 20, y - 30 - (x - 50) / 4) / 8, (x - 50) / 42) < 1
    neighbour = (ndimage.distance_transform_edt(~organ) > 2) & (z > 24)
    return organ, noisy(organ | neighbour)


@pytest.mark.parametrize("index", [25, 50, 70])
def test_a_long_organ_is_followed_to_both_ends_from_any_slice(index):
    organ, image = slanted_organ()
    result = annotation.outline(image, strokes(organ & (GRID[2] == index), axis=2, gap=3))
    assert dice(result.labels > 0, organ) > 0.85
    np.testing.assert_allclose(
        np.nonzero(result.labels.any(axis=(0, 1)))[0][[0, -1]], (9, 91), atol=3
    )
    assert result.open_ends == {2: []}
    assert "notes" not in result.report


def test_a_lobe_beyond_a_neck_is_reached_through_thick_slices():
    y, x = GRID[1:, 0]
    tumour = np.zeros((12, *y.shape), bool)
    for z, (radius, centre) in enumerate([(9, 50), (13, 50), (10, 52), (6, 56), (10, 57), (8, 57)]):
        tumour[z + 2] = np.hypot(y - 30, x - centre) < radius
    labels = annotation.outline(noisy(tumour), strokes(tumour), spacing=(8, 1, 1)).labels
    assert dice(labels > 0, tumour) > 0.95


def tube_through_a_wall():
    """A tube along x, which cannot be seen where it passes through a wall that looks the same."""
    tube = ball((20, 30, 50), (6, 6, 1e9)) & (np.abs(GRID[2] - 50) < 45)
    wall = (GRID[2] >= 45) & (GRID[2] < 57)
    return tube, noisy(tube | wall), strokes(tube & (GRID[2] == 20), axis=2)


def test_an_end_that_the_image_does_not_show_is_named_and_strokes_there_lead_on():
    tube, image, drawn = tube_through_a_wall()
    result = annotation.outline(image, drawn)
    (end,) = result.open_ends[2]
    assert end.axis == 2
    assert tube[end.pixel]
    assert end.pixel[2] == np.nonzero(result.labels)[2].max() + 1
    assert f"may go on at {end.pixel}, on slice {end.pixel[2]} of axis 2" in result.summary
    for _ in range(3):
        for end in result.open_ends[2]:
            drawn[20, 26:35, end.pixel[2]] = 2
        result = annotation.outline(image, drawn)
    assert result.open_ends == {2: []}
    assert (result.labels[tube] > 0).mean() > 0.98


def test_a_background_stroke_closes_an_open_end():
    _, image, drawn = tube_through_a_wall()
    (end,) = annotation.outline(image, drawn).open_ends[2]
    drawn[20, 26:35, end.pixel[2]] = 1
    assert annotation.outline(image, drawn).open_ends == {2: []}


def test_open_ends_of_a_series_are_in_its_own_axes():
    _, image, drawn = tube_through_a_wall()
    (end,) = annotation.outline(image, drawn).open_ends[2]
    series = annotation.outline(np.stack([image, image]), np.stack([0 * drawn, drawn]))
    assert series.open_ends[2] == [((1, *end.pixel), 3)]


def test_a_stroke_across_a_tube_ends_it_and_one_at_its_side_does_not():
    tube = ball((20, 30, 50), (6, 6, 1e9)) & (np.abs(GRID[2] - 50) < 45)
    drawn = strokes(tube & (GRID[2] == 20), axis=2)
    drawn[17:24, 35, 50] = 1
    assert annotation.outline(noisy(tube), drawn).labels[20, 30, 90]
    drawn[14:27, 30, 50] = 1
    labels = annotation.outline(noisy(tube), drawn).labels
    assert labels[20, 30, 40]
    assert not labels[..., 56:].any()


def test_a_long_thin_winding_vessel_keeps_its_width():
    z, y, x = np.indices((300, 90, 90))
    vessel = np.hypot(y - 45 - 30 * np.sin(z / 60), x - 45 - 30 * np.cos(z / 60)) < 4
    labels = annotation.outline(noisy(vessel), strokes(vessel & (z == 150))).labels
    assert dice(labels > 0, vessel) > 0.9


def test_a_long_stroke_along_the_rim_does_not_lose_what_lies_beyond():
    tube = ball((20, 30, 50), (9, 9, 1e9)) & (np.abs(GRID[2] - 50) < 45)
    drawn = strokes(tube & (GRID[2] == 20), axis=2)
    rim = np.hypot(GRID[0] - 20, GRID[1] - 30).round() == 8
    drawn[rim & (GRID[2] == 40) & (GRID[0] < 26)] = 1
    labels = annotation.outline(noisy(tube), drawn).labels
    assert dice(labels[..., 50:] > 0, tube[..., 50:]) > 0.9
