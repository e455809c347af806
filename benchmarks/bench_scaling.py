import numpy as np

from benchmarks.harness import extra_bytes, seconds, table
from napari_segscope import SegscopeError, catalog

SMALL, LARGE = (320, 480), (1012, 1518)  # a photograph, and ten times its pixels


def _discs(shape, shift=0):
    y, x = np.indices(shape)
    inside = (y % 40 - 20) ** 2 + ((x + shift) % 40 - 20) ** 2 < 12**2
    return (inside * (1 + (y // 40 + x // 40) % 2)).astype(np.uint8)


def _arrays(kind, shape):
    random = np.random.default_rng(0)
    if kind == "discs":
        labels, truth = _discs(shape), _discs(shape, 2)
        image = 50 + 70 * labels + random.normal(0, 10, shape)
    elif kind == "noise":
        labels, truth = random.integers(0, 3, (2, *shape), np.uint8)
        image = random.uniform(1, 255, shape)
    else:
        labels = truth = np.ones(shape, np.uint8)
        image = np.full(shape, 100)
    return {"image": image.astype(np.float32), "labels": labels, "truth": truth}


def _cost(entry, arrays):
    needed = {name: arrays[name] for name, each in entry.parameters.items() if each.required}

    def work():
        entry.function(**needed)

    memory = extra_bytes(work)
    once = seconds(work, repeats=1, warm=False)
    return min(once, seconds(work, repeats=3, warm=False)) if once < 0.1 else once, memory


def _growth(entries):
    kinds = ("discs", "noise", "flat")
    inputs = {kind: [_arrays(kind, shape) for shape in (SMALL, LARGE)] for kind in kinds}
    for entry in entries:
        row = {"Function": f"`{entry.name}`"}
        for kind, sizes in inputs.items():
            try:
                small, large = (_cost(entry, arrays) for arrays in sizes)
            except SegscopeError:
                row[kind] = "refused"
                continue
            row[kind] = f"{large[0] / small[0]:.1f} / {large[1] / small[1]:.1f}"
            row.setdefault("ms, large discs", 1000 * large[0])
        yield row


@table(timed=True)
def methods():
    """Every method at ten times the pixels.

    Time / extra memory on 1012 x 1518 pixels as a multiple of those on 320 x 480, at the defaults,
    on noisy discs, on pure noise and on a flat image. Linear growth is 10. A flat image has no
    classes, so those methods refuse it.
    """
    return _growth(catalog.METHODS)


@table(timed=True)
def metrics():
    """Every metric at ten times the pixels.

    As for the methods; the labels are the discs, three random labels, or one label.
    """
    return _growth(catalog.METRICS)
