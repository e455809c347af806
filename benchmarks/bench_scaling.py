from functools import partial

import numpy as np

from benchmarks.harness import seconds, table
from napari_segscope import SegscopeError, catalog
from support.memory import extra_bytes

SMALL, LARGE = (320, 480), (1012, 1518)  # a photograph, and ten times its pixels


def _image(kind, shape):
    random = np.random.default_rng(0)
    if kind == "flat":
        return np.full(shape, 100, np.float32)
    if kind == "noise":
        return random.uniform(1, 255, shape).astype(np.float32)
    y, x = np.indices(shape)
    discs = ((y % 40 - 20) ** 2 + (x % 40 - 20) ** 2 < 12**2) * (1 + (y // 40 + x // 40) % 2)
    return (50 + 70 * discs + random.normal(0, 10, shape)).astype(np.float32)


def _cost(method, image):
    work = partial(method.function, image)
    memory, once = extra_bytes(work), seconds(work, repeats=1, warm=False)
    return min(once, seconds(work, repeats=3, warm=False)) if once < 0.1 else once, memory


@table(timed=True)
def methods():
    """Every method at ten times the pixels.

    Time / extra memory on 1012 x 1518 pixels over those on 320 x 480, so 10 is linear. Methods with
    classes refuse a flat image. In the large noise `nuclei` finds a few specks, and enlarges the
    image to suit their size.
    """
    images = {
        kind: (_image(kind, SMALL), _image(kind, LARGE)) for kind in ("discs", "noise", "flat")
    }
    for method in catalog.METHODS:
        row = {"Method": f"`{method.name}`"}
        for kind, sizes in images.items():
            try:
                small, large = (_cost(method, image) for image in sizes)
            except SegscopeError:
                row[kind.capitalize()] = "refused"
                continue
            row.setdefault("Large discs, ms", 1000 * large[0])
            row[kind.capitalize()] = f"{large[0] / small[0]:.1f} / {large[1] / small[1]:.1f}"
        yield row
