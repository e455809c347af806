"""Calling the nuclei of Ki-67 images positive, by the threshold and from a few clicks."""

from functools import partial

import numpy as np

from benchmarks.harness import seconds, table
from napari_segscope import annotation, io, measure, segment
from napari_segscope.annotation.object_classifier import object_features, predict, spread_of
from support import datasets

N_CLICKS = 3
N_DRAWS = 100


def ki67():
    """Yield each image's name, its pixels, its labels, and the mask of its brown nuclei."""
    folder = datasets.folder("cells/ki67")
    for path in sorted(folder.glob("*_label.png")):
        name = path.stem.removesuffix("_label")
        image, labels, brown = (
            io.read(folder / f"{name}{ending}.png").data for ending in ("", "_label", "_positive")
        )
        yield name, image, labels, brown > 0


def percent(share):
    return f"{100 * share:.1f}%"


@table(timed=False)
def positive_nuclei():
    """Positive nuclei in Ki-67 images.

    The fraction of nuclei with the same call as in DeepLIIF's reference, at the default threshold.
    "From clicks" takes three random nuclei of each class 100 times, and scores the others. The
    index is from `nuclei`, uncorrected.
    """
    rng = np.random.default_rng(0)
    by_threshold, by_clicks = [], []
    for name, image, labels, brown in ki67():
        truth = measure.regions(labels, brown).set_index("label")["mean"] > 0.5
        called = measure.regions(labels, image, stains=True).set_index("label")["positive"]
        by_threshold.append((called == truth).to_numpy())
        draws = []
        for _ in range(N_DRAWS):
            examples = {
                int(label): str(is_brown)
                for is_brown in (True, False)
                for label in rng.choice(truth.index[truth == is_brown], N_CLICKS, replace=False)
            }
            classes = annotation.classify_objects(labels, image, examples)
            draws.append((classes == truth.astype(str)).drop(list(examples)).to_numpy())
        by_clicks.append(np.array(draws))
        found = measure.regions(segment.nuclei(image).labels, image, stains=True)
        yield {
            "Image": name,
            "Nuclei": len(truth),
            "By the threshold": percent(by_threshold[-1].mean()),
            "From clicks": percent(by_clicks[-1].mean()),
            "Index": percent(found["positive"].mean()),
            "Index of the reference": percent(truth.mean()),
        }
    yield {
        "Image": "All nuclei",
        "Nuclei": sum(map(len, by_threshold)),
        "By the threshold": percent(np.concatenate(by_threshold).mean()),
        "From clicks": percent(np.hstack(by_clicks).mean()),
        "Index": "",
        "Index of the reference": "",
    }


@table(timed=True)
def classifying_speed():
    """Speed of classifying objects.

    A tiled Ki-67 image. Objects are measured after each edit. A click needs only the prediction,
    here from 20 examples.
    """
    _, image, labels, _ = next(ki67())
    for repeats in (1, 4, 8):
        offsets = int(labels.max()) * np.arange(repeats**2).reshape(repeats, repeats)
        tiled = np.tile(labels, (repeats, repeats))
        many = np.where(tiled > 0, tiled + np.kron(offsets, np.ones(labels.shape, int)), 0)
        large = np.tile(image, (repeats, repeats, 1))
        features = object_features(many, large)
        arguments = features[:20], ["a", "b"] * 10, spread_of(features), features
        yield {
            "Pixels": " x ".join(map(str, many.shape)),
            "Objects": len(features),
            "Measuring (ms)": round(1000 * seconds(partial(object_features, many, large), 3)),
            "Predicting (ms)": round(1000 * seconds(partial(predict, *arguments))),
        }
