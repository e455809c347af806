import numpy as np
from scipy.spatial.transform import Rotation

from docs.scripts.stage import press_run, shoot, window
from napari_segscope import geometry, samples
from napari_segscope.geometry.orientation import UPRIGHT
from napari_segscope.widgets.adapters.scan_layers import layer_data
from napari_segscope.widgets.adapters.scans import shared_to_patient
from napari_segscope.widgets.base.dock import open_widget


def turned(degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return matrix


def shot_register():
    phantom = samples.brain_phantom()
    affine = UPRIGHT @ np.diag([*phantom.spacing, 1])
    affine[:3, 3] = -affine[:3, :3] @ phantom.image.shape / 2
    t1 = geometry.Scan.placed(phantom.image, affine, name="T1")
    inverted = t1.with_data((260 - t1.data) * (phantom.truth > 0))
    grid = geometry.Scan.placed(t1.data, turned([12, 0, 0]) @ affine)
    data = geometry.resample(inverted, like=grid).data
    t2 = geometry.Scan.placed(data, turned([0, 0, 6]) @ grid.affine, name="T2")
    with window() as viewer:
        for scan in (t1, t2):
            data, options, _ = layer_data(scan, shared_to_patient(viewer.layers))
            viewer.add_image(data, **options)
        viewer.layers["T2"].visible = False
        widget = open_widget(viewer, "register")
        press_run(widget)
        widget.output.layer.colormap, widget.output.layer.opacity = "bop orange", 0.4
        shoot(viewer, "register")
