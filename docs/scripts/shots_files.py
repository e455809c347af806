"""The picture of the choice of a DICOM series."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from qtpy.QtWidgets import QApplication

from docs.scripts.stage import IMAGES, wait, window
from napari_segscope import samples
from napari_segscope.widgets.base.dock import PLUGIN
from napari_segscope.widgets.panels.series_dialog import SeriesDialog
from support import made


def shot_dicom():
    phantom = samples.brain_phantom()
    gain = 4000 / phantom.image.max()
    slices = (phantom.image[::-1].clip(0) * gain).astype(np.uint16)
    heights = phantom.spacing[0] * np.arange(len(slices))
    with TemporaryDirectory() as folder, window() as viewer:
        exam = Path(folder, "exam")
        made.series(exam, slices[:3], number=1, SeriesDescription="Localizer")
        fields = {"SeriesDescription": "T1 MPRAGE", "PixelSpacing": list(phantom.spacing[1:])}
        made.series(exam, slices, heights, **fields)
        viewer.open(exam, plugin=PLUGIN)
        (dialog,) = (w for w in QApplication.topLevelWidgets() if isinstance(w, SeriesDialog))
        dialog.resize(460, 180)
        wait()
        dialog.grab().save(str(IMAGES / "dicom_series.png"))
        dialog.reject()
