import numpy as np
import pytest

from napari_segscope import SegscopeError, io, measure


def random_labels(rng, shape, count):
    coarse = rng.integers(0, count + 1, [-(-n // 4) for n in shape])
    return np.kron(coarse, np.ones((4,) * len(shape), int))[tuple(map(slice, shape))]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(30, 41), (7, 18, 22)])
def test_it_agrees_with_plain_numpy(seed, shape):
    rng = np.random.default_rng(seed)
    cells = random_labels(rng, shape, 6) * 1000
    nuclei = rng.integers(0, 3, shape)
    spots = np.zeros(shape, int)
    spots.flat[rng.choice(spots.size, 40, replace=False)] = np.arange(1, 41)
    image = rng.uniform(1, 9, (2, *shape))
    spacing = (2, 0.5, 0.5)[-len(shape) :]
    size = "area" if len(shape) == 2 else "volume"
    table = measure.cells(cells, image, nuclei=nuclei, spots=spots, spacing=spacing)
    assert table["label"].tolist() == np.unique(cells[cells > 0]).tolist()
    for row in table.to_dict("records"):
        cell = cells == row["label"]
        parts = {"": cell, "nucleus_": cell & (nuclei > 0), "cytoplasm_": cell & (nuclei == 0)}
        for start, part in parts.items():
            assert row[start + size] == pytest.approx(part.sum() * np.prod(spacing))
            assert row[f"{start}sum_0"] == pytest.approx(image[0][part].sum())
        ratio = image[1][parts["nucleus_"]].mean() / image[1][parts["cytoplasm_"]].mean()
        assert row["ratio_1"] == pytest.approx(ratio)
        assert row["spots"] == np.count_nonzero(spots[cell])
        assert row["nucleus_spots"] == np.count_nonzero(spots[parts["nucleus_"]])


def test_a_cell_may_have_no_nucleus_two_or_no_cytoplasm():
    cells = [[1, 1, 2, 2, 2, 3]]
    table = measure.cells(cells, [[1, 1, 4, 2, 4, 7]], nuclei=[[0, 0, 5, 0, 6, 9]])
    assert table["nuclei"].tolist() == [0, 2, 1]
    np.testing.assert_array_equal(table["ratio"], [np.nan, 2, np.nan])


def test_a_spot_on_a_border_counts_once_and_one_outside_never():
    table = measure.cells([[1, 1, 2, 2, 0]], spots=[[0, 7, 7, 7, 8]])
    assert table["spots"].tolist() == [0, 1]


def test_empty_labels_give_an_empty_table_or_zeros():
    blank, full = np.zeros((4, 5), int), np.ones((4, 5), int)
    assert measure.cells(blank, full, nuclei=blank, spots=full).empty
    assert measure.cells(full, full, nuclei=blank, spots=blank)["spots"].tolist() == [0]


def test_frames_are_counted_by_themselves():
    cells = np.ones((2, 3, 3), int)
    spots = np.zeros_like(cells)
    spots[1, 0, 0] = spots[0, 0, 0] = 1
    spots[1, 2, 2] = 2
    table = measure.cells(cells, spots=spots, stack_axis=0)
    assert table[["frame", "spots"]].to_numpy().tolist() == [[0, 1], [1, 2]]


def test_a_scan_gives_its_channel_names_and_pixel_size():
    image = io.Scan.picture(
        np.ones((2, 4, 4)), (2.0, 2.0), channel_axis=0, channel_names=("a", "b")
    )
    table = measure.cells(np.ones((4, 4), int), image, nuclei=np.eye(4, dtype=int))
    assert table[["nucleus_area", "ratio_b"]].to_numpy().tolist() == [[16, 1]]


def test_another_shape_is_refused_by_name():
    with pytest.raises(SegscopeError, match="spots"):
        measure.cells(np.ones((4, 4), int), spots=np.ones((4, 5), int))
