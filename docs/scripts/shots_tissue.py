from docs.scripts.stage import shoot, wait, window
from napari_segscope.widgets import demo


def shot_tissue():
    with window(size=(1400, 1000)) as viewer:
        dice = demo.set_up(viewer)
        wait(lambda: dice.table.frame.empty)
        shoot(viewer, "tissue")
