import nibabel
import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QEvent, QPoint, Qt
from qtpy.QtGui import QHelpEvent, QTextDocumentFragment
from qtpy.QtWidgets import QApplication, QToolTip
from scipy import ndimage

from napari_segscope import samples
from napari_segscope.widgets.adapters.call import NON_ZERO
from napari_segscope.widgets.base.dock import PLUGIN

IMAGE = np.random.default_rng(0).normal(100, 20, (60, 60)).astype(np.float32)
RADII = np.hypot(*(np.indices(IMAGE.shape) - 30))
REGION, SPECK = RADII < 22, RADII < 3
SPOTS = (np.indices(IMAGE.shape) % 10 < 5).all(axis=0)


@pytest.fixture
def opened(viewer, tmp_path):
    def open_file(name, data):
        tifffile.imwrite(tmp_path / name, data.astype(np.uint8) if data.dtype == bool else data)
        return viewer.open(tmp_path / name, plugin=PLUGIN)[0]

    return open_file


def test_an_opened_mask_is_chosen_for_its_own_image_only(viewer, dock, opened):
    before = dock("kmeans").form
    image, mask = opened("a.tif", IMAGE), opened("a_mask.tif", REGION)
    assert before["mask"].value is dock("compare").mask.value is mask
    assert dock("dice").form["mask"].value is None
    before["image"].value = opened("b.tif", IMAGE + 1)
    assert before["mask"].value is None
    before["image"].value = image
    assert before["mask"].value is mask
    viewer.layers.remove(mask)
    assert before["mask"].value is None


def test_a_mask_made_in_the_console_is_chosen(viewer, dock, opened):
    opened("a.tif", IMAGE)
    assert (
        viewer.add_labels(REGION.astype(np.uint8), name="mask") is dock("kmeans").form["mask"].value
    )


def test_a_brain_is_a_mask_under_any_name_but_a_tissue_or_a_head_is_not(viewer, dock, tmp_path):
    head = samples.head_phantom()
    form, truth = dock("tissue").form, np.asarray(head.truth)
    for name, data, is_chosen in (
        ("t1", head.scan.data, False),
        ("t1_grey", truth == 2, False),
        ("t1_head", ndimage.binary_dilation(truth > 0, iterations=9), False),
        ("t1_truth", truth > 0, False),
        ("t1_label", truth > 0, True),
    ):
        pixels = data.astype(np.uint8) if data.dtype == bool else data
        nibabel.save(nibabel.Nifti1Image(pixels, head.scan.affine), tmp_path / f"{name}.nii")
        viewer.open(tmp_path / f"{name}.nii", plugin=PLUGIN)
        assert (form["mask"].value is not None) == is_chosen, name


def test_what_may_be_an_answer_is_never_chosen(dock, opened, run):
    widget = dock("threshold")
    opened("a.tif", IMAGE)
    for name, data in {
        "a_labels": REGION,
        "a_tumour_mask": REGION,
        "a_mask": SPECK,
        "a_masks": SPOTS,
        "a_roi": REGION + SPECK.astype(np.uint8),
    }.items():
        opened(f"{name}.tif", data)
        assert widget.form["mask"].value is None, name
    run(widget)
    widget.output.layer.name = "a mask"
    assert widget.form["mask"].value is None


@pytest.mark.parametrize("own", [None, NON_ZERO])
def test_a_persons_own_choice_stays(dock, opened, own):
    form = dock("kmeans").form
    opened("a.tif", IMAGE)
    opened("a_mask.tif", REGION)
    form["mask"].value = own
    opened("a_roi.tif", REGION)
    assert form["mask"].value == own


@pytest.mark.parametrize("name", ["a - Labels", "Labels"])
def test_a_painted_mask_holds_for_its_own_image_only(viewer, dock, opened, name):
    first, second = opened("a.tif", IMAGE), opened("b.tif", IMAGE + 1)
    form, annotate = dock("kmeans").form, dock("annotate").workspace
    mask = viewer.add_labels(SPECK.astype(np.uint8), name=name)
    fields = [(form["image"], form[each]) for each in ("mask", "scribbles")]
    for image, chosen in (*fields, (annotate.image, annotate.mask)):
        image.value = first
        chosen.value = mask
        image.value = second
        assert chosen.value is None
        image.value = first
        assert chosen.value is mask


def test_further_channels_hold_for_their_own_image_only(dock, opened):
    first, further, second = (opened(f"{name}.tif", IMAGE + n) for n, name in enumerate("abc"))
    form = dock("kmeans").form
    form["image"].value = first
    form["more_channels"].value = [further]
    form["image"].value = second
    assert not form["more_channels"].value


def test_long_names_can_be_told_apart(viewer, dock, qtbot):
    start = "<b>sub-0001_ses-baseline_acq-highres_rec-normalised_run-01_T1w " * 2
    layers = [viewer.add_image(IMAGE, name=start + end) for end in ("left", "right")]
    picker = dock("kmeans").form["image"]
    combo = picker.native
    qtbot.waitUntil(combo.isVisible)
    combo.setFixedWidth(200)
    looks = []
    for layer in layers:
        picker.value = layer
        looks.append(combo.grab().toImage())
    assert looks[0] != looks[1]

    QApplication.sendEvent(combo, QHelpEvent(QEvent.Type.ToolTip, QPoint(), QPoint()))
    assert layers[1].name in QTextDocumentFragment.fromHtml(QToolTip.text()).toPlainText()
    QToolTip.hideText()
    qtbot.keyClick(combo, Qt.Key.Key_Shift)
    assert combo.view().minimumWidth() > combo.fontMetrics().horizontalAdvance(layers[1].name)
