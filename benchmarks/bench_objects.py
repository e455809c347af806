"""`objects` and `cells` on real particles, cells and defects."""

from functools import partial

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.io import imread

from benchmarks.bench_nuclei import SETS, halves, otsu_watershed
from benchmarks.harness import seconds, table
from napari_segscope import metrics, samples, segment
from napari_segscope.segment.objects.cells import cells
from support import datasets
from support.memory import extra_bytes
from support.nuclei_sets import labelled


def flawed_and_faultless():
    """The further tiles by their kind, each with the mask of its flaws if it has any."""
    tiles = {}
    for kind in ("blowhole", "crack", "free"):
        paths = sorted(datasets.folder("tiles/more").glob(f"{kind}_*.jpg"))
        masks = (path.with_name(f"{path.stem}_label.png") for path in paths)
        tiles[kind] = [
            (imread(path), imread(mask) > 127 if mask.exists() else None)
            for path, mask in zip(paths, masks, strict=True)
        ]
    return tiles


@table(timed=False)
def tiles():
    """Finding defects.

    Mean Dice on magnetic tiles with `polarity="dark"`. False alarms is the fraction of faultless
    tiles on which anything is found. The other half was scored seven times during development, but
    never looked at.
    """
    first = list(datasets.tiles())
    further = flawed_and_faultless()
    sets = {
        "Other half": {kind: each[1::2] for kind, each in further.items()},
        "Tuning half": {kind: each[::2] for kind, each in further.items()},
        "The first 30": {
            "blowhole": first[:12],
            "crack": first[16:24],
            "other": first[12:16] + first[24:],
        },
    }
    methods = {
        "`objects`": lambda image: segment.objects(image, polarity="dark").labels > 0,
        "Otsu": lambda image: image <= threshold_otsu(image),
    }
    headings = {
        "blowhole": "Blowholes",
        "crack": "Cracks",
        "other": "Breaks, frays, uneven",
        "free": "False alarms",
    }
    for title, kinds in sets.items():
        for name, method in methods.items():
            row = {"Tiles": title, "Method": name}
            for kind, cases in kinds.items():
                found = [(method(image), truth) for image, truth in cases]
                scores = [f.any() if t is None else metrics.dice(f, t)[1] for f, t in found]
                row[headings[kind]] = float(np.mean(scores))
            yield row


@table(timed=False)
def walls():
    """Finding cells from their walls.

    Object F1 of `cells`, where the reference has a cell. The other half is held out.
    """
    ((image, truth, spacing),) = labelled("volumes", "sample_ovule")
    sides = zip(np.split(image, 2, axis=2), np.split(truth, 2, axis=2), strict=True)
    sets = {"Confocal stack of an ovule": [(*side, spacing) for side in sides]}
    for path in sorted(datasets.folder("textures/membranes").glob("*_label.png")):
        classes, image = imread(path), imread(str(path).replace("_label", ""))
        truth = ndimage.label(classes == np.bincount(classes.flat).argmax())[0]
        sets.setdefault("Electron micrographs of neurites", []).append((image, truth, None))
    for title, cases in sets.items():
        scores = [metrics.object_f1(cells(i, spacing=s), t, mask=t > 0) for i, t, s in cases]
        yield {"Images": title, **halves(scores)}


@table(timed=True)
def speed():
    """Speed of `objects`.

    The generated images have 1,152 x 1,152 and 64 x 144 x 144 pixels, and the other rows are whole
    sets. Memory is the peak on the first image, in float32 images.
    """
    squares = sum((axis % 32 - 16) ** 2 for axis in np.indices((64, 144, 144), sparse=True))
    sets = {
        "Generated, 2D": [(np.tile(samples.nuclei_phantom().image, (3, 3)), None, None)],
        "Generated, 3D": [(samples.add_noise(np.float32(squares < 12**2)), None, None)],
        **{SETS[name]: list(labelled(name)) for name in ("fluorescence", "volumes")},
    }

    def run(method, cases):
        for image, _, spacing in cases:
            method(image, spacing=spacing)

    for title, cases in sets.items():
        ours, peer = (seconds(partial(run, m, cases), 3) for m in (segment.objects, otsu_watershed))
        memory = extra_bytes(partial(run, segment.objects, cases[:1])) / (4 * cases[0][0].size)
        yield {
            "Images": title,
            "ms": 1000 * ours,
            "Otsu, watershed: ms": 1000 * peer,
            "Speed-up": peer / ours,
            "Memory": memory,
        }
