"""The public data sets, found through SEGSCOPE_DATA."""

import os
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
from scipy.io import loadmat
from skimage.io import imread


class NoData(Exception):
    pass


def folder(name=""):
    if "SEGSCOPE_DATA" not in os.environ:
        raise NoData("needs the public data sets: set SEGSCOPE_DATA to their folder")
    return Path(os.environ["SEGSCOPE_DATA"]) / name


@cache
def _brainweb_file(name):
    return np.asarray(nibabel.load(folder("brainweb") / f"{name}.nii.gz").dataobj)


def brainweb_labels():
    return _brainweb_file("labels").astype(np.uint8)


def brainweb(noise=9, field=False, seed=0, stripped=True):
    """The float32 T1 with `noise` percent of Rician noise added, and its labels."""
    labels = brainweb_labels()
    image = _brainweb_file("t1_clean").astype(np.float32)
    if field:
        image = image * _brainweb_file("field_40").astype(np.float32)
    if noise:
        real, imaginary = np.random.default_rng(seed).normal(0, 1.5 * noise, (2, *image.shape))
        image = np.hypot(image + real, imaginary).astype(np.float32)
    return (image * (labels > 0) if stripped else image), labels


def berkeley_subjects(path):
    return [each["Segmentation"][0, 0] for each in loadmat(path)["groundTruth"][0]]


def berkeley(count=None):
    """Yield each validation photograph with its subjects' segmentations."""
    for path in sorted(folder("bsds/val/images").iterdir())[:count]:
        yield imread(path), berkeley_subjects(folder(f"bsds/val/groundTruth/{path.stem}.mat"))


def nuclei():
    """Yield each fluorescence image with its numbered nuclei."""
    for path in sorted(folder("nuclei/images").iterdir()):
        yield imread(path), imread(folder("nuclei/labels") / path.name)


def tiles():
    """Yield each magnetic tile with the mask of its defects."""
    for path in sorted(folder("tiles/images").iterdir()):
        yield imread(path), imread(folder(f"tiles/masks/{path.stem}.png")) > 127


def fewest_regions(subjects):
    """Return the fewest regions that any subject drew on a photograph, limited to 2 to 10."""
    return int(np.clip(min(len(np.unique(each)) for each in subjects), 2, 10))
