from collections import defaultdict
from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.harness import seconds, table
from napari_segscope.annotation import Mosaic, spread
from napari_segscope.segment import classify, train_classifier
from support import datasets, textures
from support.memory import extra_bytes

SCORED = "membranes", "organelles", "glands"
OTHERS = {
    "Retinas": partial(textures.textures, "vessels"),
    "Texture mosaics": textures.mosaics,
    "Thin vessels": textures.vessels,
    "Stained nuclei": textures.stained_nuclei,
    "Fluorescent nuclei": textures.fluorescent_nuclei,
    "Nuclei in 3D": textures.nuclei_stacks,
}


def ours(images, scribbles, unseen):
    model = train_classifier(images, scribbles)
    return [classify(image, model).labels for image in unseen]


def _dice_row(name, pairs, seeds):
    """With the unseen images in two halves."""
    unseen, truths = zip(*pairs[textures.TAUGHT :], strict=True)
    scores = [
        [
            list(map(textures.mean_dice, label(*textures.taught(pairs, seed), unseen), truths))
            for seed in seeds
        ]
        for label in (ours, textures.forest)
    ]
    found, peer = np.mean(scores, axis=1)
    first, second = np.array_split(found - peer, [len(found) // 2])
    return {
        "Images": name,
        "`classify`": found.mean(),
        "Forest": peer.mean(),
        "Gain": (found - peer).mean(),
        "On the first half": first.mean(),
        "On the second half": second.mean(),
    }


def _shown(row):
    return {key: value if isinstance(value, str) else f"{value:.3f}" for key, value in row.items()}


@table(timed=False)
def accuracy():
    """The classifier on images without strokes.

    Mean Dice over two draws of the strokes. Each class gets 15 strokes of 31 x 3 pixels on each of
    the first two images. The forest has 100 trees on scikit-image's `multiscale_basic_features`, at
    widths 1 to 16. Most constants were tuned on the first half; the 3D constants, feature weights
    and augmentation on both. Mosaics and thin vessels are generated.
    """
    rows = [_dice_row(name.capitalize(), textures.textures(name), (0, 1)) for name in SCORED]
    means = {key: np.mean([row[key] for row in rows]) for key in list(rows[0])[1:]}
    yield from map(_shown, [*rows, {"Images": "Mean of these three"} | means])
    for name, make in OTHERS.items():
        yield _shown(_dice_row(name, make(), (0, 1)))


def _grey(pairs):
    return [(image.max(axis=-1) if image.ndim == 3 else image, truth) for image, truth in pairs]


def _spoilt(image):
    """Inverted, out of focus, and with much more noise."""
    image = image.astype(np.float32)
    yield image.max() - image
    yield ndimage.gaussian_filter(image, 2.5, axes=(0, 1))
    yield np.random.default_rng(0).normal(image, 0.6 * image.std())


def _trials(name, sets, kin):
    """For the model of one set: the kind of each other image, the image, and its truth if any."""
    unseen = sets[name][textures.TAUGHT :]
    for image, truth in unseen:
        yield "Of the training set", image, truth
    for image, truth in unseen[:2]:
        for spoilt in _spoilt(image):
            yield "Of that set, but inverted, blurred or noisy", spoilt, truth
    for other, pairs in sets.items():
        if other == name or pairs[0][0].ndim != unseen[0][0].ndim:
            continue
        if any({name, other} <= each for each in kin):
            yield from (("Nuclei of another set", *pair) for pair in pairs[-6:])
        else:
            yield from (("Of something else", image, None) for image, _ in pairs[-2:])


@table(timed=False)
def unlike():
    """Warnings that an image is unlike the training images.

    Models of eleven real sets. A result has failed if its Dice is more than 0.2 below that of the
    training images, or if the image shows something else. It is good within 0.1. The threshold was
    tuned on these sets.
    """
    sets = {name: textures.textures(name) for name in (*SCORED, "vessels")}
    sets |= {name: textures.cells(name) for name in ("monuseg", "stained", "immunostain")}
    sets |= {name: _grey(textures.cells(name)) for name in ("fluorescence", "tissue", "phase")}
    sets["nuclei"] = _grey(textures.fluorescent_nuclei())
    kin = {"monuseg", "stained", "immunostain"}, {"fluorescence", "tissue", "nuclei"}
    noted = defaultdict(lambda: {"Failed": [], "Good": []})
    for name, pairs in sets.items():
        model = train_classifier(*textures.taught(pairs, seed=7))
        taught = pairs[: textures.TAUGHT]
        usual = np.mean([textures.mean_dice(classify(i, model).labels, t) for i, t in taught])
        for kind, image, truth in _trials(name, sets, kin):
            result = classify(image, model)
            loss = 1 if truth is None else usual - textures.mean_dice(result.labels, truth)
            if loss < 0.1 or loss > 0.2:
                outcome = "Good" if loss < 0.1 else "Failed"
                noted[kind][outcome].append("looks unlike" in result.summary)
    for kind, outcomes in noted.items():
        yield {"Images": kind} | {
            f"{outcome}, with the note": f"{sum(notes)} of {len(notes)}"
            for outcome, notes in outcomes.items()
        }


def _deep_strokes(truth, count):
    """Level strokes of up to 40 pixels, through the deepest places of each class but 0."""
    painted = np.zeros_like(truth)
    for label in np.unique(truth[truth > 0]):
        depth = ndimage.distance_transform_edt(np.pad(truth == label, 1))[1:-1, 1:-1]
        for _ in range(count):
            y, x = np.unravel_index(depth.argmax(), depth.shape)
            stroke = np.s_[max(y - 1, 0) : y + 2, max(x - 20, 0) : x + 20]
            painted[stroke][depth[stroke] >= np.clip(depth.max(), 1, 2)] = label
            depth[max(y - 40, 0) : y + 40, max(x - 40, 0) : x + 40] = 0
    return painted


def _photographs():
    for image, (truth, *_) in datasets.berkeley(3):
        largest = np.argsort(-np.bincount(truth.ravel()))[:4]
        yield image, truth * np.isin(truth, largest)


@table(timed=False)
def against_spreading():
    """Learning against spreading, on the image with the strokes.

    Mean Dice on the first three images of each set, which are not held out. One or three strokes of
    up to 40 x 3 pixels lie deep inside each class, and 15 lie at random. In a photograph, the four
    largest regions count.
    """
    scan, tissues = datasets.brainweb(noise=5)
    sets = {name.capitalize(): textures.textures(name) for name in SCORED}
    sets |= {name: make() for name, make in OTHERS.items() if "3D" not in name}
    sets["Brain slices"] = [(scan[..., z], tissues[..., z] + 1) for z in (80, 90, 100)]
    sets["Photographs"] = list(_photographs())
    for name, pairs in sets.items():
        scores = {1: [], 3: [], 15: []}
        for image, truth in pairs[:3]:
            mosaic, known = Mosaic(image), truth > 0
            for count, scored in scores.items():
                at_random = partial(textures.strokes, truth, np.random.default_rng(0))
                strokes = at_random() if count == textures.STROKES else _deep_strokes(truth, count)
                both = ours([image], [strokes], [image])[0], spread(mosaic, strokes).labels
                scored.append([textures.mean_dice(each[known], truth[known]) for each in both])
        yield {"Images": name} | {
            f"{count} a class: learnt, spread": "{:.2f}, {:.2f}".format(*np.mean(scored, axis=0))
            for count, scored in scores.items()
        }


@table(timed=True)
def speed():
    """Speed of the classifier.

    Features, training and prediction together. The forest uses every core.
    """
    for name in SCORED:
        pairs = textures.textures(name)
        given = *textures.taught(pairs), [image for image, _ in pairs[textures.TAUGHT :]]
        found = seconds(partial(ours, *given))
        peer = seconds(partial(textures.forest, *given), repeats=2, warm=False)
        yield {
            "Images": name.capitalize(),
            "`train_classifier` and `classify` (ms)": round(1000 * found),
            "Forest (ms)": round(1000 * peer),
            "Times faster": round(peer / found),
        }


@table(timed=False)
def memory():
    """Memory of the classifier.

    The peak of `classify`, including its copy of the volume and the labels.
    """
    images, scribbles = textures.taught(textures.nuclei_stacks())
    model = train_classifier(images, scribbles)
    for side in (128, 256, 384):
        volume = np.pad(images[0], [(0, side - length) for length in images[0].shape], "wrap")
        yield {
            "Volume": f"{side} x {side} x {side}",
            "`classify` (MB)": round(extra_bytes(partial(classify, volume, model)) / 1e6),
            "All features (MB)": round(4 * len(model.bank.features) * volume.size / 1e6),
        }
