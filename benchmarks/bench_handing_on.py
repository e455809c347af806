"""The surfaces that are saved as STL."""

import numpy as np
import trimesh
from skimage.measure import marching_cubes

from benchmarks.harness import table
from napari_segscope import io
from napari_segscope.geometry.surfaces import label_surfaces
from support.datasets import folder

REAL_LABELS = {
    "Brain tumour": "outlines/tumour/brain1_label.nrrd",
    "Abdominal organs": "outlines/abdomen/mr_label.nii.gz",
    "Hippocampus": "outlines/hippocampus/hippocampus_001_label.nii.gz",
}


def percent_off(mesh, inside):
    return float(100 * abs(abs(mesh.volume) / inside.sum() - 1))


@table(timed=False)
def volumes():
    """The volume of STL surfaces.

    The largest error of any label against its voxels, as trimesh measures it. The peer is
    scikit-image's marching cubes without smoothing.
    """
    cases = {name: io.read(folder() / file).data for name, file in REAL_LABELS.items()}
    cases["One voxel"] = np.ones((1, 1, 1), int)
    cases["A line, one voxel wide"] = np.ones((1, 1, 30), int)
    cases["A sheet, one voxel thick"] = np.ones((1, 10, 10), int)
    for name, labels in cases.items():
        errors = []
        plain_errors = []
        n_closed = 0
        for label, surface in label_surfaces(labels).items():
            inside = labels == label
            mesh = trimesh.Trimesh(*surface)
            plain = trimesh.Trimesh(*marching_cubes(np.pad(inside, 1), 0.5)[:2])
            errors.append(percent_off(mesh, inside))
            plain_errors.append(percent_off(plain, inside))
            n_closed += mesh.is_volume
        yield {
            "Labels": name,
            "count": len(errors),
            "closed": n_closed,
            "error (%)": max(errors),
            "marching cubes alone (%)": max(plain_errors),
        }
