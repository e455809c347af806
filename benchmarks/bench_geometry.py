import numpy as np
from scipy import ndimage

from benchmarks import datasets
from benchmarks.harness import seconds, table
from napari_segscope import io
from napari_segscope.geometry.registration import rigid_fit
from napari_segscope.ndimage.distance_transform import distance_transform
from tests.geometry.test_registration import moved_and_inverted, worst_error_in_voxels

HEADS = {
    "IXI, 2 mm": "heads/ixi/IXI146",
    "Defaced, 1 mm": "heads/studyforrest_T1",
    "Clinical T1, 3 mm slices": "heads/clinical/patient01_study1_T1W",
    "Clinical T2, 4 mm slices": "heads/clinical/patient01_study1_T2W",
}


@table(timed=False)
def registration():
    """Registration.

    Each head is turned by 10° and shifted by 10 mm, in three random directions, and its contrast is
    inverted. The error is that of the worst-placed voxel of the head, in voxels, after `register`.
    The true motions are those that were applied. No head was kept out of the tuning.
    """
    for title, name in HEADS.items():
        head = io.read(datasets.folder() / f"{name}.nii.gz")
        moves = (moved_and_inverted(head, seed) for seed in range(3))
        errors = [
            worst_error_in_voxels(rigid_fit(moved, head), true, head) for moved, true in moves
        ]
        yield {"Head": title, "Mean error": float(np.mean(errors)), "Worst": float(max(errors))}


@table(timed=True)
def distances():
    """The distance transform against SciPy's.

    Short distances are those to a hundredth of the pixels, and long ones those to a single pixel.
    """
    for shape in ((1, 2048, 2048), (160, 160, 160)):
        for title, share in (("short", 0.01), ("long", 0)):
            marked = np.random.default_rng(0).random(shape) >= share
            marked[0, 0, 0] = False
            ours = seconds(lambda m=marked: distance_transform(np.float32(m), (1, 1, 1)), 3)
            peer = seconds(lambda m=marked: ndimage.distance_transform_edt(m.squeeze()), 2)
            size = " x ".join(str(n) for n in shape if n > 1)
            yield {
                "Image": size,
                "Distances": title,
                "Ours, ms": 1000 * ours,
                "Times faster": peer / ours,
            }
