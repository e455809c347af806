"""The pictures of the DICOM walk-through."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from qtpy.QtWidgets import QApplication

from docs.scripts.stage import IMAGES, press_run, shoot, wait, window
from napari_segscope import io, samples
from napari_segscope.widgets.base.dock import PLUGIN, open_widget
from napari_segscope.widgets.panels.series import SeriesDialog
from tests.io import made


def shot_dicom():
    phantom = samples.brain_phantom()
    gain = 4000 / phantom.image.max()
    slices = (phantom.image[::-1].clip(0) * gain).astype(np.uint16)
    heights = phantom.spacing[0] * np.arange(len(slices))
    with TemporaryDirectory() as folder, window() as viewer:
        exam, mask = Path(folder, "exam"), Path(folder, "brain_mask.nii.gz")
        made.series(exam, slices[:3], number=1, SeriesDescription="Localizer")
        fields = {"SeriesDescription": "T1 MPRAGE", "PixelSpacing": list(phantom.spacing[1:])}
        made.series(exam, slices, heights, **fields)
        io.write_labels(mask, phantom.truth[::-1] > 0, like=io.read(exam, series=3))
        viewer.open(exam, plugin=PLUGIN)
        (dialog,) = (w for w in QApplication.topLevelWidgets() if isinstance(w, SeriesDialog))
        dialog.resize(460, 180)
        wait()
        dialog.grab().save(str(IMAGES / "dicom_series.png"))
        dialog.accept()
        (brain,) = viewer.open(mask, plugin=PLUGIN)
        brain.visible = False
        widget = open_widget(viewer, "tissue")
        widget.form.set_settings({"contrast": "T1"})
        widget.form["mask"].value = brain
        press_run(widget)
        shoot(viewer, "dicom_tissue")
