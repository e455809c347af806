import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage

from napari_segscope.measure.time_course import mean_over_time
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.files import open_path
from napari_segscope.widgets.viewing import curves, snapshot
from support.hands import Hands


def test_means_over_time_match_scipy_and_leave_out_nan():
    rng = np.random.default_rng(0)
    series = rng.random((5, 6, 7, 8))
    labels = rng.choice([0, 2, 4_000_000], series.shape[1:])
    expected = [ndimage.mean(frame, labels, [2, 4_000_000]) for frame in series]
    np.testing.assert_allclose(mean_over_time(series, labels), expected)
    series[1, labels == 2] = np.nan
    means = mean_over_time(series, np.stack([labels] * 5))
    assert means[2].isna().tolist() == [False, True, False, False, False]


def test_a_series_shows_its_curves(viewer, orientation, qtbot, tmp_path, monkeypatch):
    voxels = np.random.default_rng(0).random((12, 10, 8, 6)).astype(np.float32)
    file = nib.Nifti1Image(voxels, np.diag([-2, 2, 3, 1]))
    file.header.set_zooms((2, 2, 3, 1.5))
    file.header.set_xyzt_units("mm", "sec")
    nib.save(file, tmp_path / "series.nii")
    mask = np.zeros(voxels.shape[:3], np.uint8)
    mask[2:5, 3:6, 1:4] = 1
    nib.save(nib.Nifti1Image(mask, file.affine), tmp_path / "tumour_mask.nii")
    (series,) = open_path(viewer, tmp_path / "series.nii")
    (labels,) = open_path(viewer, tmp_path / "tumour_mask.nii")
    viewer.dims.point = series.data_to_world(np.argwhere(series.data == voxels[7, 2, 5, 0])[0])
    qtbot.waitUntil(lambda: orientation().curves is not None and not orientation().curves.busy)
    shown = orientation().curves
    at_crosshair, mean, _ = shown.plot.figure.axes[0].lines
    np.testing.assert_allclose(at_crosshair.get_xdata(), 1.5 * np.arange(6))
    np.testing.assert_allclose(at_crosshair.get_ydata(), voxels[7, 2, 5])
    np.testing.assert_allclose(mean.get_ydata(), voxels[mask > 0].mean(axis=0), rtol=1e-5)

    labels.data_setitem(np.nonzero(labels.data == 0), 2)
    qtbot.waitUntil(lambda: not shown.busy)
    monkeypatch.setattr(curves, "ask_to_save", lambda *_: tmp_path / "curves.csv")
    shown.save_button.click()
    table = pd.read_csv(tmp_path / "curves.csv")
    assert list(table) == ["frame", "seconds", "crosshair", "label 1", "label 2"]
    np.testing.assert_allclose(table["label 2"], voxels[mask == 0].mean(axis=0), rtol=1e-5)
    shown.plot.clicked.emit(4.4, 0.0)
    assert viewer.dims.current_step[0] == 3


def test_one_key_saves_the_views_to_scale_and_without_a_name(
    viewer, open_scan, tmp_path, monkeypatch
):
    voxels = np.zeros((50, 50, 25), np.float32)
    voxels[0, 0, 0] = 0.5
    image = open_scan(voxels, (2, 2, 4), "Jane Doe")
    box = np.zeros(image.data.shape, np.uint8)
    box[10:15, 15:35, 10:40] = 1
    labels = viewer.add_labels(box, name="Jane Doe's tumour", **layers.placement(image))
    proposed = []

    def answer(parent, title, name, layer):
        proposed.append(name)
        return tmp_path / name

    monkeypatch.setattr(snapshot, "ask_to_save", answer)
    Hands(viewer).key("s")
    assert proposed == ["views.png"]
    assert b"Doe" not in (tmp_path / "views.png").read_bytes()
    pixels = np.asarray(Image.open(tmp_path / "views.png").convert("RGB")).astype(int)
    per_mm = snapshot.PANE / 100
    colour = 255 * labels.get_color(1)[:3]
    sides_mm = (40, 60), (20, 60), (20, 40)
    for pane, sides in zip(np.split(pixels, 3, axis=1), sides_mm, strict=True):
        is_outline = np.abs(pane[50:-80, 50:-50] - colour).max(axis=2) < 2
        extent = np.ptp(np.argwhere(is_outline), axis=0) + 1
        assert extent == pytest.approx(np.multiply(sides, per_mm), abs=1)
        assert is_outline.sum() < 5 * extent.sum()
        assert (pane[-18, :200, 0] > 200).sum() == pytest.approx(20 * per_mm, abs=1)

    before = snapshot.three_views(viewer)
    image.name = labels.name = "other"
    assert snapshot.three_views(viewer) == before


def test_the_key_is_given_back_whichever_dock_closes_first(viewer, dock):
    before = dict(viewer.keymap)
    for widget in [dock("orientation"), dock("views")]:
        viewer.window.remove_dock_widget(widget.native)
    assert viewer.keymap == before


def test_a_label_drawn_on_one_frame_has_a_whole_curve(viewer, orientation, qtbot, tmp_path):
    voxels = np.random.default_rng(0).random((12, 10, 8, 6)).astype(np.float32)
    nib.save(nib.Nifti1Image(voxels, np.diag([-2, 2, 3, 1])), tmp_path / "series.nii")
    (series,) = open_path(viewer, tmp_path / "series.nii")
    drawn = np.zeros(series.data.shape, np.uint8)
    drawn[2, :3, :3, :3] = 1
    drawn[4, :2, :5, :2] = 2
    drawn[:2, 5:, 5:, 5:] = 3
    viewer.add_labels(drawn, **layers.placement(series))
    qtbot.waitUntil(lambda: orientation().curves is not None and not orientation().curves.busy)
    table = orientation().curves.table()
    for label, frame in ((1, 2), (2, 4)):
        expected = series.data[:, drawn[frame] == label].mean(axis=1)
        np.testing.assert_allclose(table[f"label {label}"], expected, rtol=1e-5)
    assert table["label 3"].notna().tolist() == [True] * 2 + [False] * 4
