"""Small folders of pictures, for reviews."""

import numpy as np
import tifffile
from PIL import Image


def discs(seed, shape=(48, 64)):
    """A picture of bright discs, and their labels."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape)
    labels = np.zeros(shape, np.uint16)
    for label, (row, column) in enumerate([(12, 12), (14, 44), (34, 28)], 1):
        labels[np.hypot(rows - row, columns - column) < rng.uniform(5, 8)] = label
    return (40 + 120 * (labels > 0) + rng.normal(0, 6, shape)).astype(np.uint8), labels


def pictures(folder, count=3, labels_in=None, name="{}_masks.png"):
    """`cell1.tif` and on, perhaps with labels as another program saves them."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        image, labels = discs(number)
        tifffile.imwrite(folder / f"cell{number}.tif", image)
        if labels_in:
            labels_in.mkdir(exist_ok=True)
            Image.fromarray(labels).save(labels_in / name.format(f"cell{number}"))
    return folder


def exported_pairs(folder):
    """The image and the mask of each name in a data set of pairs."""
    return {
        path.stem: (tifffile.imread(path), tifffile.imread(folder / "masks" / path.name))
        for path in sorted(folder.glob("images/*.tif"))
    }


def annotators(root, count=3):
    """The folders of three people's masks of `pictures`, which lie further apart in each case."""
    folders = [root / name for name in ("anna", "ben", "chen")]
    for step, folder in enumerate(folders):
        folder.mkdir()
        for number in range(1, count + 1):
            mask = np.roll(discs(1)[1] > 0, step * number, axis=1)
            tifffile.imwrite(folder / f"cell{number}.tif", mask.astype(np.uint8))
    return folders
