from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import ndimage
from skimage.io import imread

from benchmarks.harness import seconds, table
from napari_segscope import SegscopeError, io
from napari_segscope.geometry import as_scan
from napari_segscope.geometry.registration import rigid_fit
from napari_segscope.ndimage.distance_transform import distance_transform
from support import datasets
from support.motions import in_plane, moved_and_inverted, view_of, worst_error_in_voxels

HEADS = {
    "IXI, 2 mm": "heads/ixi/IXI146",
    "Defaced, 1 mm": "heads/studyforrest_T1",
    "Clinical T1, 3 mm slices": "heads/clinical/patient01_study1_T1W",
    "Clinical T2, 4 mm slices": "heads/clinical/patient01_study1_T2W",
}


@table(timed=False)
def registration():
    """Registration.

    Each head is rotated by 10° and shifted by 10 mm in three random directions, and inverted. The
    error is the largest of any voxel in the head, in voxels. No head is held out.
    """
    for title, name in HEADS.items():
        head = io.read(datasets.folder() / f"{name}.nii.gz")
        moves = (moved_and_inverted(head, seed) for seed in range(3))
        errors = [
            worst_error_in_voxels(rigid_fit(moved, head), true, head) for moved, true in moves
        ]
        yield {"Head": title, "Mean error": float(np.mean(errors)), "Worst": float(max(errors))}


def _outcome(image, like, true):
    try:
        found = rigid_fit(image, like)
    except SegscopeError:
        return "refused"
    if true is None:
        return "wrong"
    corners = np.c_[np.indices((2, 2, 2)).reshape(3, -1).T * np.subtract(like.sides, 1), np.ones(8)]
    errors = np.linalg.solve(like.affine, (found - true) @ like.affine) @ corners.T
    return "right" if np.linalg.norm(errors, axis=0).max() < 2 else "wrong"


def _flat_pairs(rng):
    for name in ("cells/fluorescence", "cells/monuseg", "cells/phase", "textures/vessels"):
        paths = [
            path for path in sorted(datasets.folder(name).iterdir()) if "label" not in path.name
        ]
        images = [np.atleast_3d(imread(path))[..., :3].mean(axis=-1) for path in paths[1::2][:5]]
        for image, other in zip(images, images[1:] + images[:1], strict=True):
            field = 0.3 * image / image.std()
            shape = tuple(np.multiply(field.shape, 0.75).astype(int))
            shift = np.divide(shape, 10)
            first, to_first = view_of(field, shape, np.eye(3), -shift)
            second, to_second = view_of(-field, shape, in_plane(rng.uniform(0, 360)), shift)
            yield "Turned and shifted", second, first, np.linalg.solve(to_second, to_first)
            yield "Mirrored", replace(second, data=second.data[::-1]), first, None
            yield "Unrelated", as_scan(other), as_scan(image), None


def _head_pairs(rng):
    paths = sorted(datasets.folder("heads/ixi").glob("IXI???.nii.gz"))[5:]
    for seed, path in enumerate(paths):
        head = io.read(path)
        for degrees in (180, rng.uniform(30, 170)):
            moved, true = moved_and_inverted(head, seed, degrees, shift=30)
            yield "Turned and shifted", moved, head, true
        yield "Mirrored", replace(moved, data=moved.data[::-1]), head, None


@table(timed=False)
def search():
    """Registration from far away.

    "Right" is within 2 pixels. The 2D pairs are noisy views at a random angle, a fifth of their
    side apart. Heads are rotated by 180° and at random, and shifted by 30 mm. One image is
    inverted. Mirrored and unrelated pairs should be refused. Only the unrelated pairs were used for
    tuning.
    """
    rng = np.random.default_rng(0)
    for title, pairs in (("2D", _flat_pairs(rng)), ("Heads", _head_pairs(rng))):
        outcomes = {}
        for kind, image, like, true in pairs:
            outcomes.setdefault(kind, Counter())[_outcome(image, like, true)] += 1
        for kind, counts in outcomes.items():
            columns = {name: counts[name] for name in ("right", "refused", "wrong")}
            yield {"Images": title, "Pair": kind, **columns}


@table(timed=True)
def distances():
    """The distance transform against SciPy's.

    Short distances are to 1% of the pixels, and long ones to a single pixel.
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
