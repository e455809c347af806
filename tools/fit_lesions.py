"""Fit the weights of `segment.lesions`, and write them into the package.

    python tools/fit_lesions.py $SEGSCOPE_DATA/lesions

The folder holds each person's NAME_FLAIR.nii.gz and NAME_label.nii.gz. Every scan also takes part
with more noise and, if its slices are thin, in thick slices. Each person counts the same.
"""

import argparse
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from napari_segscope import io
from napari_segscope.geometry import Scan
from napari_segscope.geometry.binding import labels_on
from napari_segscope.segment.brain.lesions import model as model_module
from napari_segscope.segment.brain.lesions.features import Candidates
from napari_segscope.segment.brain.lesions.model import INTERCEPT, LesionModel, chances
from napari_segscope.segment.brain.lesions.normalising import NormalisedFlair
from napari_segscope.segment.brain.locating import require_head

OUT = Path(model_module.__file__).with_name(model_module.WEIGHTS_FILE)
# Slices are joined until they are about this many millimetres thick.
THICK_SLICE_MM = 4.5
# The added noise, as a share of the brain's median brightness.
NOISE = 0.05
# A peak outside the reference but within this many millimetres of it is neither right nor wrong.
DOUBTFUL_MM = 2.0
# At 1, each lesion and each person would count the same; at 0, each peak and each voxel would.
BALANCE = 0.75
# The ridge penalty, against the summed weight of the examples of lesion.
PENALTY = 5e-4
# Of the voxels outside the reference, one in so many takes part.
THINNING = 5


@dataclass(frozen=True, eq=False)
class Example:
    """One scan's candidates, with the lesions that were drawn on it."""

    candidates: Candidates
    truth: np.ndarray
    """A number for each lesion, in the candidates' box."""

    @classmethod
    def of(cls, scan, truth):
        found, head = require_head(scan.data, None, None, None, scan.affine)
        flair = NormalisedFlair.of(scan.data, np.asarray(found.mask), np.array(scan.affine), head)
        numbered, _ = ndimage.label(flair.box.crop(truth), np.ones((3, 3, 3)))
        return cls(Candidates(flair), numbered)

    @cached_property
    def peak_features(self):
        return self.candidates.peak_features()

    @cached_property
    def peak_rows(self):
        """The features, the answer and the weight of each peak."""
        peaks = self.candidates.peaks
        lesion = self.truth.take(peaks)
        is_clear = self.candidates.flair.distance_to(self.truth > 0).take(peaks) > DOUBTFUL_MM
        weights = np.where(lesion > 0, np.bincount(lesion)[lesion] ** -BALANCE, is_clear)
        return self.peak_features, lesion > 0, weights / max(self.truth.max(), 1) ** BALANCE

    def voxel_rows(self, peak_weights):
        """The same for the voxels, given the first regression."""
        candidates = self.candidates
        features = candidates.voxel_features(chances(peak_weights, self.peak_features))
        is_lesion = self.truth.take(candidates.voxels) > 0
        used = is_lesion | (np.arange(len(is_lesion)) % THINNING == 0)
        voxel_mm3 = candidates.flair.box.voxel_mm3
        # A head without lesions counts like one with a millilitre of them.
        load = max(np.count_nonzero(self.truth) * voxel_mm3, 1000)
        weights = np.where(is_lesion, 1, THINNING) * voxel_mm3 / load**BALANCE
        return {name: each[used] for name, each in features.items()}, is_lesion[used], weights[used]


def read_people(folder):
    """Each person's FLAIR and the mask of their lesions, by name."""
    people = {}
    for path in sorted(Path(folder).glob("*_FLAIR.nii.gz")):
        name = path.name.removesuffix("_FLAIR.nii.gz")
        scan = io.read(path)
        people[name] = scan, labels_on(io.read(path.with_name(f"{name}_label.nii.gz")), scan) > 0
    return people


def in_thick_slices(scan, truth):
    """The scan and its lesions with axial slices joined, or None if they are thick already."""
    axis = int(np.argmax(np.abs(scan.affine[2, :3]) / scan.spacing))
    count = int(THICK_SLICE_MM / scan.spacing[axis])
    if count < 2:
        return None

    def joined(volume):
        slices = np.moveaxis(volume, axis, 0)[: volume.shape[axis] // count * count]
        return np.moveaxis(slices.reshape(-1, count, *slices.shape[1:]).mean(axis=1), 0, axis)

    stretch = np.eye(4)
    stretch[axis, [axis, 3]] = count, (count - 1) / 2
    return Scan.placed(joined(scan.data), scan.affine @ stretch), joined(truth) >= 0.5


def with_noise(scan, truth):
    """The scan with Rician noise wherever it is not empty, and its lesions."""
    brain = scan.data[scan.data > scan.data.mean()]
    noise = np.random.default_rng(0).normal(0, NOISE * np.median(brain), (2, *scan.shape))
    return scan.with_data(np.hypot(scan.data + noise[0], noise[1]) * (scan.data != 0)), truth


def examples_of(scan, truth):
    """One person's scan as it is, and then its variants."""
    variants = [(scan, truth), with_noise(scan, truth), in_thick_slices(scan, truth)]
    return [Example.of(*each) for each in variants if each is not None]


def regression(people, rows_of):
    """The weights that fit the rows of each person's examples."""
    tables, answers, weights = [], [], []
    for examples in people:
        for features, is_lesion, own_weights in map(rows_of, examples):
            tables.append(np.column_stack(list(features.values())).astype(float))
            answers.append(is_lesion)
            weights.append(own_weights / len(examples))
    answers = np.concatenate(answers)
    weights = np.concatenate(weights)
    fitted = LogisticRegression(C=1 / PENALTY, solver="newton-cholesky")
    fitted.fit(np.vstack(tables), answers, weights / weights[answers].sum())
    values = np.append(fitted.coef_, fitted.intercept_).round(2).tolist()
    return dict(zip([*features, INTERCEPT], values, strict=True))


def fit(people):
    """The model for a list that holds the examples of each person."""
    peaks = regression(people, lambda example: example.peak_rows)
    return LesionModel(peaks, regression(people, lambda example: example.voxel_rows(peaks)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=OUT)
    options = parser.parse_args()
    people = read_people(options.folder)
    if not people:
        parser.error(f"{options.folder} holds no NAME_FLAIR.nii.gz.")
    model = fit([examples_of(*each) for each in people.values()])
    options.out.write_text(json.dumps(asdict(model), indent=2) + "\n", encoding="utf-8")
    print(f"Fitted {len(model.peaks) + len(model.voxels)} weights to {len(people)} people.")


if __name__ == "__main__":
    main()
