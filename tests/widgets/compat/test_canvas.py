import numpy as np


def test_the_slice_stays_when_a_finer_layer_goes(viewer, dock, qtbot):
    dock("evaluate")
    fine = viewer.add_image(np.zeros((120, 8, 8)))
    viewer.add_image(np.zeros((30, 8, 8)), scale=(4, 1, 1))
    viewer.dims.set_point(0, 60)
    qtbot.wait(5)
    viewer.layers.remove(fine)
    qtbot.wait(5)
    assert viewer.dims.point[0] == 60
