"""A generated FLAIR with lesions, as files."""

from functools import cache

import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

from napari_segscope import samples


@cache
def phantom(contrast="FLAIR", voxel_size=3):
    return samples.lesion_phantom(voxel_size, contrast)


def write_scan(path, sample=None, tilt=0):
    """Its axes are in another order and direction than the viewer's, and `tilt` is in degrees."""
    sample = sample or phantom()
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("x", tilt, degrees=True).as_matrix()
    image = nibabel.Nifti1Image(sample.image, turn @ sample.affine)
    path.parent.mkdir(exist_ok=True)
    nibabel.as_closest_canonical(image).to_filename(path)
    return path


def middle_of(is_inside):
    voxels = np.argwhere(is_inside)
    return tuple(voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()].tolist())


def count_and_load(labels, voxel_size=3):
    """As the line of totals begins."""
    count = len(np.unique(labels[labels > 0]))
    load = np.count_nonzero(labels) * voxel_size**3 / 1000
    return f"{count} {'lesion' if count == 1 else 'lesions'}, {load:.2f} mL"
