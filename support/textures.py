"""Sets of images with one label per class, strokes drawn from them, and the usual forest."""

import numpy as np
from scipy import ndimage
from skimage import data, draw
from skimage.feature import multiscale_basic_features
from skimage.io import imread

from support import datasets

STROKES, LENGTH, WIDTH = 15, 31, 3
TAUGHT = 2  # the first images of a set get strokes, and the rest are unseen


def _pairs(name):
    for path in sorted(datasets.folder(name).iterdir()):
        if not path.stem.endswith("_label"):
            image = imread(path)
            is_rgba = image.ndim == 3 and image.shape[-1] == 4
            yield (
                image[..., :3] if is_rgba else image,
                imread(next(path.parent.glob(f"{path.stem}_label.*"))),
            )


def textures(name):
    pairs = list(_pairs(f"textures/{name}"))
    from_zero = min(truth.min() for _, truth in pairs) == 0
    return [(image, truth + np.uint8(from_zero)) for image, truth in pairs]


def _two_classes(pairs):
    return [(image, (truth > 0).astype(np.uint8) + 1) for image, truth in pairs]


def cells(name):
    """A set of `cells/` with a class for the background and one for all the objects."""
    return _two_classes(_pairs(f"cells/{name}"))


def stained_nuclei():
    return cells("monuseg")


def fluorescent_nuclei():
    return _two_classes(list(datasets.nuclei())[:10])


def nuclei_stacks():
    """Two confocal stacks, each cut in two along its first axis."""
    stacks = _two_classes(list(_pairs("cells/volumes"))[:2])
    return [(image[half], truth[half]) for half in np.s_[:50, 50:] for image, truth in stacks]


def mosaics(count=6, side=384):
    """Brick, grass and gravel, all of one mean and contrast, in patches of random shapes."""
    made = []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        truth = ndimage.gaussian_filter(rng.normal(size=(3, side, side)), (0, 40, 40)).argmax(0)
        cloths = [data.brick(), data.grass(), data.gravel()]
        cloths = [np.roll(c, rng.integers(512, size=2), (0, 1))[:side, :side] for c in cloths]
        image = np.choose(truth, [(each - each.mean()) / each.std() for each in cloths])
        made.append(((128 + 30 * image).clip(0, 255).astype(np.uint8), truth.astype(np.uint8) + 1))
    return made


def vessels(count=6, side=384):
    """Faint, winding lines 1 to 4 pixels wide, mostly in green, among spots of their colour."""
    made = []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        truth, spots = np.zeros((2, side, side), bool)
        for _ in range(24):
            turns = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.06, 500))
            path = rng.uniform(0, side, 2) + 0.5 * np.cumsum(np.c_[np.sin(turns), np.cos(turns)], 0)
            blank = np.ones_like(truth)
            blank[*path[((path >= 0) & (path < side)).all(1)].astype(int).T] = False
            truth |= ndimage.distance_transform_edt(blank) <= rng.choice([0, 1, 1, 1.5])
            spots[draw.disk(rng.uniform(0, side, 2), rng.uniform(3, 7), shape=spots.shape)] = True
        light = ndimage.gaussian_filter(rng.normal(size=(side, side)), 30)
        light = 1 + 0.12 * light / light.std()
        dark = ndimage.gaussian_filter((truth | spots).astype(float), 0.8)[..., None]
        image = light[..., None] * rng.uniform(0.9, 1.1, 3) * ([170, 90, 50] - dark * [4, 20, 2])
        image = rng.normal(image, [8, 4, 6]).clip(0, 255).astype(np.uint8)
        made.append((image, truth.astype(np.uint8) + 1))
    return made


def strokes(truth, rng):
    """Straight strokes through random pixels of each class, cut to it, each within a slice."""
    painted = np.zeros_like(truth)
    along, across = np.meshgrid(
        np.linspace(-(LENGTH // 2), LENGTH // 2, 2 * LENGTH), np.linspace(-1, 1, 2 * WIDTH)
    )
    for label in np.unique(truth[truth > 0]):
        for *index, y, x in rng.choice(np.argwhere(truth == label), STROKES):
            way = np.exp(1j * rng.uniform(0, np.pi)) * (along + 1j * across * (WIDTH // 2))
            rows = np.rint(y + way.imag).astype(int).clip(0, truth.shape[-2] - 1)
            columns = np.rint(x + way.real).astype(int).clip(0, truth.shape[-1] - 1)
            own = truth[*index, rows, columns] == label
            painted[*index, rows[own], columns[own]] = label
    return painted


def taught(pairs, seed=0, count=TAUGHT):
    """The first images, and strokes for each."""
    rng = np.random.default_rng(seed)
    return [image for image, _ in pairs[:count]], [strokes(t, rng) for _, t in pairs[:count]]


def mean_dice(labels, truth):
    both = ((labels == label, truth == label) for label in np.unique(truth))
    return np.mean([2 * (ours & true).sum() / (ours.sum() + true.sum()) for ours, true in both])


def forest(images, scribbles, unseen):
    """The peer's labels for the unseen images."""
    from sklearn.ensemble import RandomForestClassifier

    def features(image):
        axis = -1 if image.ndim > scribbles[0].ndim else None
        return multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=axis)

    examples = [
        features(image)[painted > 0] for image, painted in zip(images, scribbles, strict=True)
    ]
    trees = RandomForestClassifier(100, n_jobs=-1, random_state=0)
    trees.fit(np.vstack(examples), np.hstack([painted[painted > 0] for painted in scribbles]))
    return [
        trees.predict(each.reshape(-1, each.shape[-1])).reshape(each.shape[:-1])
        for each in map(features, unseen)
    ]
