"""Fit the weights of `segment.lesions`, and write them into the package.

    python tools/fit_lesions.py $SEGSCOPE_DATA/lesions

The folder holds each person's NAME_FLAIR.nii.gz and NAME_label.nii.gz. Every scan also takes part
in noisy thick slices, and with planted lesions in its own voxels and in large ones.
"""

import argparse
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage, special
from skimage.measure import block_reduce
from sklearn.linear_model import LogisticRegression

from napari_segscope import io
from napari_segscope.geometry import Scan
from napari_segscope.geometry.binding import labels_on
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.segment.brain.lesions import model as model_module
from napari_segscope.segment.brain.lesions.features import Candidates
from napari_segscope.segment.brain.lesions.model import (
    INTERCEPT,
    LesionModel,
    predict_probabilities,
)
from napari_segscope.segment.brain.lesions.normalised_flair import NormalisedFlair
from napari_segscope.segment.brain.locating import require_head

OUT = Path(model_module.__file__).with_name(model_module.WEIGHTS_FILE)
# Voxels are joined until they are nearly this large.
THICK_SLICES_MM = (0, 0, 4.5)
LARGE_VOXELS_MM = (2.5, 2.5, 2.5)
# So many lesions are planted, with radii and edges of these widths, and this many of the scan's
# units above white matter.
PLANTED_COUNT = 12
PLANTED_RADII_MM = (2, 5.5)
PLANTED_EDGE_MM = 0.5
PLANTED_LEVELS = (1.6, 3)
# The added noise, as a share of the brain's median brightness.
NOISE = 0.05
# A peak outside the reference but within this many millimetres of it is neither right nor wrong.
DOUBTFUL_MM = 2.0
# At 1, each lesion and each person would count the same; at 0, each peak and each voxel would.
BALANCE = 0.75
# A head with fewer or smaller lesions, or none, counts like one with these.
LEAST_COUNT = 15
LEAST_LOAD_MM3 = 1000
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
        count = max(self.truth.max(), LEAST_COUNT)
        return self.peak_features, lesion > 0, weights / count**BALANCE

    def voxel_rows(self, peak_weights):
        """The same for the voxels, given the first regression."""
        candidates = self.candidates
        features = candidates.voxel_features(
            predict_probabilities(peak_weights, self.peak_features)
        )
        is_lesion = self.truth.take(candidates.voxels) > 0
        used = is_lesion | (np.arange(len(is_lesion)) % THINNING == 0)
        voxel_mm3 = candidates.flair.box.voxel_mm3
        load = max(np.count_nonzero(self.truth) * voxel_mm3, LEAST_LOAD_MM3)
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


def coarsened(scan, truth, voxel_mm):
    """The scan and its lesions in larger voxels, of about this (right, anterior, superior) size."""
    directions = np.abs(scan.affine[:3, :3]).argmax(axis=0)
    counts = np.maximum(np.take(voxel_mm, directions) // scan.spacing, 1).astype(int)
    whole = tuple(map(slice, scan.shape // counts * counts))
    stretch = np.diag([*counts, 1.0])
    stretch[:3, 3] = (counts - 1) / 2
    data, shares = (
        block_reduce(each[whole], tuple(counts), np.mean) for each in (scan.data, truth)
    )
    return Scan.placed(data, scan.affine @ stretch), shares >= 0.5


def with_noise(scan, truth):
    """The scan with Rician noise wherever it is not empty, and its lesions."""
    brain = scan.data[scan.data > scan.data.mean()]
    noise = np.random.default_rng(0).normal(0, NOISE * np.median(brain), (2, *scan.shape))
    return scan.with_data(np.hypot(scan.data + noise[0], noise[1]) * (scan.data != 0)), truth


def with_planted_lesions(scan, example, seed=0):
    """The scan with bright lesions added anywhere in its white matter, and all its lesions.

    Few of the real ones are both bright and close to the cortex.
    """
    flair = example.candidates.flair
    random = np.random.default_rng(seed)
    is_site = (np.abs(flair.brightness - 1) < 0.05) & (flair.atlas["near white"] > 0.3)
    sites = np.argwhere(is_site & (flair.distance_to(example.truth > 0) > 8))
    shares = np.zeros(flair.box.shape, np.float32)
    rises = np.zeros(flair.box.shape, np.float32)
    for centre in sites[random.integers(len(sites), size=PLANTED_COUNT)]:
        radii = random.uniform(*PLANTED_RADII_MM) * random.uniform(0.75, 1.25, 3)
        window = expand_box(
            tuple(map(slice, centre, centre + 1)), 10, flair.box.steps, shares.shape
        )
        distances = np.linalg.norm((np.mgrid[window].T - centre) * flair.box.steps / radii, axis=-1)
        share = special.expit((1 - distances.T) * radii.mean() / PLANTED_EDGE_MM)
        share *= ~flair.is_dark[window]
        peak = 1 + flair.unit * random.uniform(*PLANTED_LEVELS)
        rise = share * np.maximum(peak / np.maximum(flair.brightness[window], 1) - 1, 0)
        np.maximum(shares[window], share, out=shares[window])
        np.maximum(rises[window], rise, out=rises[window])
    truth = flair.box.restore((example.truth > 0) | (shares > 0.5))
    return scan.with_data(scan.data * (1 + flair.box.restore(rises))), truth


def examples_of(scan, truth):
    """One person's scan as it is, and then its variants."""
    plain = Example.of(scan, truth)
    variants = [
        with_noise(*coarsened(scan, truth, THICK_SLICES_MM)),
        coarsened(*with_planted_lesions(scan, plain, seed=1), LARGE_VOXELS_MM),
        with_planted_lesions(scan, plain),
    ]
    return [plain, *(Example.of(*each) for each in variants)]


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
