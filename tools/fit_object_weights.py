"""Refit the small regressions that judge objects, and print their weights beside the shipped ones.

    python tools/fit_object_weights.py $SEGSCOPE_DATA/nuclei_training.zip [--models NAME ...]

The archive is the one that the network was trained on. The models are:

shape    whether a candidate of `segment.objects` is one whole object
doubts   whether a place that `annotation.object_doubts` examines is a mistake
outline  which guessed outline a click takes

The shipped weights of shape, and `NUCLEUS_WEIGHTS`, are this script's output. The examples of shape
depend a little on the present weights, so a refit moves those by a few hundredths.

`MISTAKE_WEIGHTS` and `OUTLINE_WEIGHTS` were fitted on the benchmarks' images instead, so a refit
gives other numbers. Before replacing them, compare `nuclei.doubts` and `outline.click`.
"""

import argparse
import json
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, optimize, special
from sklearn.linear_model import LogisticRegression

from napari_segscope import segment
from napari_segscope.annotation import likely_mistakes, star_outline
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.impulse_noise import Neighbourhoods
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.segment.objects import candidates
from napari_segscope.segment.objects.background import SearchSettings
from napari_segscope.segment.objects.foreground import scored_candidates
from napari_segscope.segment.objects.frames import frames_of
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder

# `objects` hands sections of tissue to the network, so its own weights are not fitted on these.
SECTIONS = ("nuinsseg_human", "nuinsseg_mouse", "tnbc")
# An object is right if it has more than this intersection over union with a labelled one.
MIN_IOU = 0.5
# This many objects of each image are clicked.
CLICKS_PER_IMAGE = 4
# A click lands on a pixel that has at least this fraction of its object's greatest depth.
MIN_CLICK_DEPTH = 0.6
# This is the ridge penalty on the outline's weights, against a mean Dice from 0 to 1.
OUTLINE_PENALTY = 2e-4
# The archive has no volumes, so the shapes are also fitted on this many generated stacks.
N_STACKS = 20


def read_images(path, per_set):
    """Return (set name, image, labels) for evenly spread images of each set that have nuclei."""
    examples = []
    with zipfile.ZipFile(path) as archive:
        names_by_set = defaultdict(list)
        for name, set_name in json.loads(archive.read("index.json")):
            names_by_set[set_name].append(name)
        for set_name, names in names_by_set.items():
            for index in np.unique(np.linspace(0, len(names) - 1, per_set).astype(int)):
                image = np.array(Image.open(archive.open(names[index])).convert("RGB"))
                labels = np.array(Image.open(archive.open(f"{names[index]}.png")), np.int32)
                if not np.ptp(image, axis=-1).any():
                    image = image[..., 0]
                if labels.any():
                    examples.append((set_name, image, labels))
    return examples


def overlap_table(labels, truth):
    """Return the number of pixels that each label shares with each true label, 0 included."""
    table = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(table, (labels.ravel(), truth.ravel()), 1)
    return table


def is_right(overlaps, true_sizes):
    """Return whether each row of an overlap table matches a true object."""
    unions = overlaps.sum(axis=1, keepdims=True) + true_sizes - overlaps
    return (overlaps > MIN_IOU * unions)[:, 1:].any(axis=1)


def logistic_regression(cases):
    """Return the intercept and then the weights, given the (features, answers) of each image.

    The cases of a crowded image count for less each, so that a few images do not decide the fit.
    """
    cases = [(features, answers) for features, answers in cases if len(answers)]
    features = np.vstack([features for features, _ in cases])
    answers = np.concatenate([answers for _, answers in cases])
    weights = np.concatenate([np.full(len(each), len(each) ** -0.5) for _, each in cases])
    fitted = LogisticRegression(C=10, solver="newton-cholesky")
    fitted.fit(features, answers, weights / weights.mean())
    return np.append(fitted.intercept_, fitted.coef_).astype(float).round(2).tolist()


def results_of_objects(examples):
    """Yield the result of `objects` and the true labels, for each image that is no section."""
    for set_name, image, truth in examples:
        if set_name not in SECTIONS:
            yield segment.objects(image, stain="none"), truth


def shape_cases(result, truth):
    """Return the features of the significant candidates behind a result, and which are right."""
    settings = result.report["parameters"]
    search = SearchSettings(
        size=settings["size"],
        smallest=settings["smallest"],
        largest=settings["largest"],
        significance=settings["significance"],
        is_crowded=result.report["crowded"],
        is_lit_surface=False,
        noise=Neighbourhoods.of(result.prepared).noise,
        texture_at=np.zeros_like,
    )
    [frame] = frames_of(result.prepared, 1 if settings["polarity"] == "bright" else -1)
    found = scored_candidates(frame, search, split=True)
    if found is None:
        return [], []
    truth = frame.part_of(truth.reshape(1, -1, *truth.shape[-2:]))
    by_basin = overlap_table(found.basins.labels, truth)
    by_candidate = found.candidates.tree.sums(np.ascontiguousarray(by_basin[1:].T)).T
    answers = is_right(by_candidate, by_basin.sum(axis=0))
    log_widths, log_heights = found.candidates.deviations(found.mean_heights, found.is_significant)
    features = np.column_stack(
        [*found.candidates.shape_features[1:], abs(log_widths).clip(max=1), log_heights.clip(max=0)]
    )
    return features[found.is_significant], answers[found.is_significant]


def drawn_stack(seed, shape=(32, 64, 64)):
    """Return a volume of mottled ellipsoids, of which many touch, and their labels."""
    random = np.random.default_rng(seed)
    truth = np.zeros(shape, np.int32)
    places = np.moveaxis(np.indices(shape), 0, -1)
    for _ in range(40):
        radii = random.uniform(5, 8) * random.uniform(0.75, 1.25, 3)
        own = np.linalg.norm((places - random.uniform(0, shape)) / radii, axis=-1) < 1
        if np.mean(truth[own] > 0) < 0.05:
            truth[own & (truth == 0)] = truth.max() + 1
    stain = np.append(0, random.uniform(0.4, 1, truth.max()))[truth]
    chromatin = ndimage.gaussian_filter(random.normal(size=shape), 1.5)
    stain *= 1 + 0.2 * chromatin / chromatin.std()
    return random.normal(ndimage.gaussian_filter(stain, (1.5, 1, 1)), 0.05), truth


def fit_shape(examples):
    """Yield the name, the shipped value and the refitted value of the weights of `objects`."""
    stacks = [("stacks", *drawn_stack(seed)) for seed in range(N_STACKS)]
    results = results_of_objects(examples + stacks)
    weights = logistic_regression(shape_cases(*each) for each in results)
    yield "SHAPE_WEIGHTS", candidates.SHAPE_WEIGHTS.tolist(), weights[:4]
    yield "WIDTH_WEIGHT", candidates.WIDTH_WEIGHT, weights[4]
    yield "HEIGHT_WEIGHT", candidates.HEIGHT_WEIGHT, weights[5]


def mistake_cases(result, truth):
    """Yield each kind of mistake, with the features of its cases and which are true mistakes."""
    [frame] = frames_of(result.prepared)
    labels = np.ascontiguousarray(frame.part_of(result.labels[None, None]))
    truth = frame.part_of(truth[None, None])
    runs = LabelRuns.of(labels)
    table = overlap_table(labels, truth)
    true_sizes = table.sum(axis=0)
    overlaps = table[runs.ids]
    for mistake, features, places in likely_mistakes.shape_cases(frame, labels, has_image=True):
        if mistake == "merge":
            # The object holds most of two or more true objects.
            answers = (2 * overlaps > true_sizes)[:, 1:].sum(axis=1) > 1
        elif mistake == "split":
            # Both objects lie mainly in the same true object.
            owners = overlaps.argmax(axis=1)
            first, second = likely_mistakes.touching_pairs(labels, runs)
            answers = (owners[first] == owners[second]) & (owners[first] > 0)
        else:
            # The peak lies in a true object that is mostly unlabelled.
            owners = truth[*places.T]
            answers = (owners > 0) & (2 * table[0, owners] > true_sizes[owners])
        yield mistake, (features, answers)


def network_cases(image, truth):
    """Return the margins of the network's candidates in an image, and which are right."""
    prepared = PreparedImage(image, unscanned=None)
    [block] = prepared.blocks
    found = NucleusFinder(prepared).candidates(block)
    painted = found.paint(np.isfinite(found.margins), block.inside)
    table = overlap_table(painted, truth)
    ids = np.setdiff1d(painted, [0])
    return found.margins[ids, None], is_right(table[ids], table.sum(axis=0))


def fit_doubts(examples):
    """Yield the name, the shipped value and the refitted value of the weights of doubts."""
    cases = defaultdict(list)
    for result, truth in results_of_objects(examples):
        for mistake, own_cases in mistake_cases(result, truth):
            cases[mistake].append(own_cases)
    refitted = {mistake: logistic_regression(each) for mistake, each in cases.items()}
    yield "MISTAKE_WEIGHTS", likely_mistakes.MISTAKE_WEIGHTS, refitted
    refitted = logistic_regression(network_cases(image, truth) for _, image, truth in examples)
    yield "NUCLEUS_WEIGHTS", likely_mistakes.NUCLEUS_WEIGHTS, refitted


def click_cases(image, truth, random):
    """Yield the features and the Dice of each guessed outline, for a few clicks on an image.

    For every second click, the other objects are already labelled.
    """
    channels = np.moveaxis(np.atleast_3d(image), -1, 0).astype(np.float32)
    blurred = ndimage.gaussian_filter(channels, (0, 1, 1))
    rays = np.array([np.sin(star_outline.ANGLES), np.cos(star_outline.ANGLES)])
    ids = random.permutation(np.setdiff1d(truth, [0]))[:CLICKS_PER_IMAGE]
    for turn, label in enumerate(ids):
        own = truth == label
        depths = ndimage.distance_transform_edt(own)
        click = random.choice(np.argwhere(depths >= MIN_CLICK_DEPTH * depths.max()))
        is_taken = (truth > 0) & ~own & (turn % 2 == 1)
        all_radii, features = star_outline.candidate_outlines(blurred, is_taken, click, rays)
        # The overlaps are measured on the rays, where a sample's area grows as its radius squared.
        places = click[:, None, None] + rays[..., None] * star_outline.RADII
        is_own = ndimage.map_coordinates(own, places, order=0)
        is_free = ~ndimage.map_coordinates(is_taken, places, order=0, cval=True)
        areas = is_free * star_outline.RADII**2
        guesses = all_radii[..., None] > star_outline.RADII
        shared = (guesses * areas * is_own).sum(axis=(1, 2))
        totals = (guesses * areas).sum(axis=(1, 2)) + (areas * is_own).sum()
        yield features, 2 * shared / totals


def best_outline_weights(clicks):
    """Return the weights that maximise the mean Dice of an outline drawn by their softmax."""

    def loss(weights):
        expected = [special.softmax(features @ weights) @ dice for features, dice in clicks]
        return OUTLINE_PENALTY * weights @ weights - np.mean(expected)

    return optimize.minimize(loss, np.zeros(clicks[0][0].shape[1])).x.round(2).tolist()


def fit_outline(examples):
    """Yield the name, the shipped value and the refitted value of the weights of a click."""
    random = np.random.default_rng(0)
    clicks = [case for _, image, truth in examples for case in click_cases(image, truth, random)]
    yield "OUTLINE_WEIGHTS", star_outline.OUTLINE_WEIGHTS.tolist(), best_outline_weights(clicks)


MODELS = {"shape": fit_shape, "doubts": fit_doubts, "outline": fit_outline}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("archive", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--per-set", type=int, default=30, help="the images to take of each set")
    options = parser.parse_args()
    if not zipfile.is_zipfile(options.archive):
        parser.error(f"{options.archive} is no zip archive.")
    examples = read_images(options.archive, options.per_set)
    for model in options.models:
        for name, shipped, refitted in MODELS[model](examples):
            print(f"{name} = {refitted}  # shipped: {shipped}", flush=True)


if __name__ == "__main__":
    main()
