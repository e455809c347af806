"""Fit the weights by which `n_regions` merges pieces, and print them for `hmrf/merge_cost.py`.

    python tools/fit_merge_cost.py $SEGSCOPE_DATA/bsds/val

The folder holds `images/NAME.jpg` and `groundTruth/NAME.mat`, as the Berkeley set does. Every other
photograph takes part, so that the benchmark can check the weights on the rest.

Each photograph is clustered, and its pieces are merged under the present weights. Every pair of
neighbouring regions at several stages of that is an example. Its target is the share of the people
who put the two regions in different segments, and its weight is the geometric mean of their sizes.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from skimage.io import imread
from sklearn.linear_model import LogisticRegression

from napari_segscope import segment
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.hmrf.merge_cost import border_features, describe_pieces

# Examples are taken when this many regions are left.
REGION_COUNTS = (10, 20, 40, 80, 160)


def examples_of(image: np.ndarray, truths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (pairs, 6) log-features of neighbouring regions, and each pair's target."""
    fewest_segments = min(len(np.unique(truth)) for truth in truths)
    n_classes = int(np.clip(fewest_segments, 2, 10))
    result = segment.region_fcm(image, n_classes, preset="photograph", n_regions=1)
    [block] = PreparedImage(image).blocks
    features = []
    targets = []
    for wanted in REGION_COUNTS:
        regions = result.cut(wanted).labels.astype(np.int32)
        count = int(regions.max())
        unpainted = np.zeros(count + 1, bool)
        graph, sums, settings = describe_pieces(block, regions[None], count, unpainted)
        for (a, b), length, strength in zip(
            graph.pairs, graph.lengths, graph.strengths, strict=True
        ):
            features.append(border_features(sums, a, b, length, strength, np.array(settings)))

        segments = np.array([commonest_segments(regions, truth) for truth in truths])
        are_apart = segments[:, graph.pairs[:, 0]] != segments[:, graph.pairs[:, 1]]
        targets.append(are_apart.mean(axis=0))
    return np.log(features), np.concatenate(targets)


def commonest_segments(regions: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return, for each region, the true segment that covers most of it."""
    overlaps = np.zeros((regions.max() + 1, int(truth.max()) + 1), int)
    np.add.at(overlaps, (regions, truth), 1)
    return overlaps.argmax(axis=1)


def fit(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the factor of the odds, and the exponent of each feature."""
    # A target between 0 and 1 becomes two examples, one of each class, weighted by their shares.
    regression = LogisticRegression(max_iter=1000)
    regression.fit(
        np.vstack([features, features]),
        np.repeat([True, False], len(targets)),
        sample_weight=np.concatenate([weights * targets, weights * (1 - targets)]),
    )
    return float(np.exp(regression.intercept_[0])), regression.coef_[0]


def main() -> None:
    """Fit the weights to the folder that the command line names, and print them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    examples = []
    for path in sorted((folder / "images").iterdir())[::2]:
        subjects = loadmat(folder / "groundTruth" / f"{path.stem}.mat")["groundTruth"][0]
        truths = [subject["Segmentation"][0, 0] for subject in subjects]
        examples.append(examples_of(imread(path), truths))
    features = np.vstack([each for each, _ in examples])
    targets = np.concatenate([each for _, each in examples])
    # The first two features multiply to the product of the two regions' sizes.
    sizes = np.exp(features[:, :2].mean(axis=1))
    factor, exponents = fit(features, targets, sizes / sizes.mean())
    print(f"ODDS_FACTOR = {factor:.2f}")
    print(f"EXPONENTS = {tuple(exponents.round(2).tolist())}")


if __name__ == "__main__":
    main()
