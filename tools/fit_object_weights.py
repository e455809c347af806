"""Refit the small regressions that judge objects, and print their weights beside the shipped ones.

    python tools/fit_object_weights.py $SEGSCOPE_DATA/nuclei_training.zip $SEGSCOPE_DATA/lesions

The archive is the one that the network was trained on. The folder is that of `fit_lesions.py`;
tumours are drawn on its scans, to be clicked. `--models` chooses among these:

shape    whether a candidate of `segment.objects` is one whole object
doubts   whether a place that `annotation.object_doubts` examines is a mistake
outline  which guessed outline a click takes

The shipped weights are this script's output. The examples of shape depend a little on the present
weights, so a refit moves those by a few hundredths.
"""

import argparse
import json
import zipfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, optimize, special
from sklearn.linear_model import LogisticRegression

from napari_segscope import io, segment
from napari_segscope.annotation import likely_mistakes, star_outline
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.geometry.binding import labels_on
from napari_segscope.ndimage.impulse_noise import Neighbourhoods
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.segment.objects import candidates
from napari_segscope.segment.objects.background import SearchSettings
from napari_segscope.segment.objects.foreground import scored_candidates
from napari_segscope.segment.objects.frames import frames_of
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.result import Objects

# `objects` hands sections of tissue to the network, so its own weights are not fitted on these.
SECTIONS = ("nuinsseg_human", "nuinsseg_mouse", "tnbc")
# An object is right if it has more than this intersection over union with a labelled one.
MIN_IOU = 0.5
# This fraction of the true objects is given a simulated mistake.
MISTAKE_RATE = 0.15
# This many objects of each image are clicked.
CLICKS_PER_IMAGE = 4
# A click lands on a pixel that has at least this fraction of its object's greatest depth.
MIN_CLICK_DEPTH = 0.6
# Tumours are drawn on this many slices of each FLAIR scan.
SLICES_PER_SCAN = 36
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


def with_mistakes(truth, random):
    """Return the true labels, with a few objects merged with a neighbour, cut in two or missed."""
    labels = truth.copy()
    runs = LabelRuns.of(truth[None])
    pairs = runs.ids[np.column_stack(likely_mistakes.touching_pairs(truth[None], runs))]
    for label, centre in zip(runs.ids, runs.centroids.T[:, 1:], strict=True):
        if random.random() >= MISTAKE_RATE:
            continue
        mistake = random.choice(["merge", "split", "miss"])
        own = truth == label
        neighbours = np.setdiff1d(pairs[(pairs == label).any(axis=1)], [label])
        if mistake == "merge" and len(neighbours):
            labels[truth == random.choice(neighbours)] = label
        elif mistake == "split":
            pixels = np.argwhere(own)
            along = (pixels - centre) @ random.normal(size=2)
            is_cut_off = along > np.quantile(along, random.uniform(0.5, 0.85))
            labels[*pixels[is_cut_off].T] = truth.max() + label
        elif mistake == "miss":
            labels[own] = 0
    return labels


def network_cases(image, truth):
    """Return the margins of the network's candidates in an image, and which are right."""
    prepared = PreparedImage(image, unscanned=None)
    [block] = prepared.blocks
    found = NucleusFinder(prepared).candidates(block)
    painted = found.paint(np.isfinite(found.margins), block.inside)
    table = overlap_table(painted, truth)
    ids = np.setdiff1d(painted, [0])
    return found.margins[ids, None], is_right(table[ids], table.sum(axis=0))


def flawed_results(examples):
    """Yield results of `objects`, of `nuclei` and with simulated mistakes, each with the truth.

    One method's mistakes alone would teach the weights that method's habits.
    """
    yield from results_of_objects(examples)
    random = np.random.default_rng(0)
    for set_name, image, truth in examples:
        if set_name not in SECTIONS:
            yield segment.nuclei(image), truth
            yield Objects(PreparedImage(image), with_mistakes(truth, random), {}), truth


def fit_doubts(examples):
    """Yield the name, the shipped value and the refitted value of the weights of doubts."""
    cases = defaultdict(list)
    for result, truth in flawed_results(examples):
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


def brain_slices(folder):
    """Yield axial slices of each FLAIR scan. Those with a lesion are sure to cross the brain."""
    for path in sorted(folder.glob("*_FLAIR.nii.gz")):
        scan = io.read(path)
        lesions = labels_on(io.read(path.with_name(path.name.replace("FLAIR", "label"))), scan)
        slices = scan.data.T[lesions.any(axis=(0, 1))].astype(np.float32)
        # A scan with few slices repeats them, so that each person counts the same.
        yield from slices[np.linspace(0, len(slices) - 1, SLICES_PER_SCAN).astype(int)]


def with_tumour(image, random):
    """Return a slice with a bright, lobed and mottled mass drawn in the head, and its label."""

    def waves(sigma):
        noise = ndimage.gaussian_filter(random.normal(size=image.shape), sigma)
        return noise / noise.std()

    is_head = ndimage.binary_fill_holes(image > image.mean())
    depths = ndimage.distance_transform_edt(is_head)
    radius = min(random.uniform(10, 45), depths.max() / 2)
    centre = random.choice(np.argwhere(depths >= radius))
    offsets = np.moveaxis(np.indices(image.shape), 0, -1) - centre
    distances = np.linalg.norm(offsets / (radius * random.uniform(0.75, 1.25, 2)), axis=-1)
    is_mass = is_head & (distances < 1 + 0.15 * waves(radius / 4))
    # A tumour has cysts, which count as part of it, and some of the anatomy shows through.
    is_cyst = (distances < 0.8) & (waves(random.uniform(2, 6)) > random.uniform(0.5, 2))
    mottle = random.uniform(0.1, 0.4) * waves(random.uniform(2, 6))
    uptake = ndimage.gaussian_filter((1 + mottle) * ~is_cyst, 1)
    tissue = np.median(image[is_head])
    mass = image + random.uniform(0.3, 0.9) * (tissue - image)
    mass += random.uniform(0.3, 1) * tissue * uptake
    opacity = ndimage.gaussian_filter(1.0 * is_mass, random.uniform(0.5, 2.5))
    return image + opacity * (mass - image), is_mass.astype(np.int32)


def best_outline_weights(groups):
    """Return the weights that maximise the mean Dice of an outline drawn by their softmax.

    Each group of clicks counts the same, however many it has.
    """

    def mean_dice(clicks, weights):
        return np.mean([special.softmax(features @ weights) @ dice for features, dice in clicks])

    def loss(weights):
        scores = [mean_dice(clicks, weights) for clicks in groups]
        return OUTLINE_PENALTY * weights @ weights - np.mean(scores)

    return optimize.minimize(loss, np.zeros_like(star_outline.OUTLINE_WEIGHTS)).x.round(2).tolist()


def fit_outline(examples, scans):
    """Yield the name, the shipped value and the refitted value of the weights of a click.

    Nuclei are small and even, so large and mottled tumours are clicked too.
    """
    random = np.random.default_rng(0)
    nuclei = [(image, truth) for _, image, truth in examples]
    tumours = [with_tumour(image, random) for image in brain_slices(scans)]
    groups = [
        [case for image, truth in pairs for case in click_cases(image, truth, random)]
        for pairs in (nuclei, tumours)
    ]
    yield "OUTLINE_WEIGHTS", star_outline.OUTLINE_WEIGHTS.tolist(), best_outline_weights(groups)


MODELS = ("shape", "doubts", "outline")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("archive", type=Path)
    parser.add_argument("scans", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--per-set", type=int, default=30, help="the images to take of each set")
    options = parser.parse_args()
    if not zipfile.is_zipfile(options.archive):
        parser.error(f"{options.archive} is no zip archive.")
    if not any(options.scans.glob("*_FLAIR.nii.gz")):
        parser.error(f"{options.scans} holds no NAME_FLAIR.nii.gz.")
    fits = {
        "shape": fit_shape,
        "doubts": fit_doubts,
        "outline": partial(fit_outline, scans=options.scans),
    }
    examples = read_images(options.archive, options.per_set)
    for model in options.models:
        for name, shipped, refitted in fits[model](examples):
            print(f"{name} = {refitted}  # shipped: {shipped}", flush=True)


if __name__ == "__main__":
    main()
