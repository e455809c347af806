"""Outline, the single click, filling between slices, splitting and measuring."""

import warnings

import nibabel
import numpy as np
import SimpleITK
from scipy import ndimage
from skimage.io import imread
from skimage.measure import regionprops_table
from skimage.morphology import convex_hull_image, skeletonize
from skimage.segmentation import random_walker, watershed

from benchmarks.harness import seconds, table
from napari_segscope import SegscopeError, annotation, measure, refine
from napari_segscope.annotation.clicking import object_at
from napari_segscope.annotation.outlining import Outliner
from support.datasets import folder

GLIOMA_SPACING = (5.0, 1.0, 1.0)
MUSE_STRUCTURES = 51, 59, 36, 57, 47, 35
# These are the spleen, both kidneys, the gallbladder, liver, stomach, pancreas, aorta, vena cava,
# the muscles on both sides of the spine, and the spinal cord.
MR_ORGANS = 1, 2, 3, 4, 5, 6, 7, 23, 24, 46, 47, 21
# These are the (z, y, x) voxels at the two poles of each kidney of the CT.
CT_KIDNEY_POLES = [(72, 42, 29), (103, 35, 38)], [(69, 44, 86), (100, 37, 77)]
HALVES = {"tuned on": slice(0, None, 2), "held out": slice(1, None, 2), "all": slice(None)}


def labelled(name):
    """Each image of a folder with its labels."""

    def read(path):
        return np.asarray(nibabel.load(path).dataobj) if path.suffix == ".gz" else imread(path)

    return [
        (read(next(path.parent.glob(path.name.partition("_label")[0] + ".*"))), read(path))
        for path in sorted(folder(name).glob("*_label.*"))
    ]


def dice(a, b):
    return float(2 * (a & b).sum() / (a.sum() + b.sum()))


def by_half(scores):
    return {name: float(np.mean(np.hstack(scores[half]))) for name, half in HALVES.items()}


def first_strokes(truth, gap=6):
    """On the fullest slice, a cross through the deepest point and a ring from `gap` pixels out."""
    z = truth.sum(axis=(1, 2)).argmax()
    depth, away = (ndimage.distance_transform_edt(each) for each in (truth[z], ~truth[z]))
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    strokes = np.zeros(truth.shape, np.uint8)
    is_deep = depth > min(2, depth.max() / 2)
    strokes[z, y, is_deep[y]] = strokes[z, is_deep[:, x], x] = 2
    strokes[z, (away >= gap) & (away <= gap + 1.5)] = 1
    return strokes


def correct(strokes, found, truth, length=40):
    """Add a thin stroke along the middle of the largest error on any one slice."""
    within_slices = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    missed, n_missed = ndimage.label(truth & ~found, within_slices)
    spilt = ndimage.label(found & ~truth, within_slices)[0]
    errors = np.where(spilt, spilt + n_missed, missed)
    largest = np.bincount(errors[errors > 0]).argmax()
    z = np.argwhere(errors == largest)[0, 0]
    depth = ndimage.distance_transform_edt(errors[z] == largest)
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    line = skeletonize(depth > depth.max() / 3)
    line[y, x] = True
    ys, xs = np.indices(depth.shape)
    strokes[z, line & (np.hypot(ys - y, xs - x) < length / 2)] = 2 if largest <= n_missed else 1


def box_around(truth, margins):
    (box,) = ndimage.find_objects(truth.astype(np.uint8))
    return tuple(slice(max(s.start - m, 0), s.stop + m) for s, m in zip(box, margins, strict=True))


def walked(image, strokes, spacing):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of its tolerance
        return random_walker(image.astype(float), strokes, spacing=spacing) == 2


@table(timed=False)
def glioma():
    """Outline on 14 gliomas.

    Mean 3D Dice on FLAIR stacks, labelled by Buda, Saha and Mazurowski. The largest slice gets a
    cross, and a ring 6 to 7.5 pixels outside. Each further stroke has up to 40 pixels, in the
    largest error. The peer gets the true bounding box with a margin.
    """
    scores = {}
    for image, truth in labelled("outlines/glioma"):
        truth, strokes = truth > 0, first_strokes(truth > 0)
        box, flooded = box_around(truth, (2, 9, 9)), np.zeros(truth.shape, bool)
        seeds = np.pad(strokes[box][1:-1, 1:-1, 1:-1], 1, constant_values=1)
        edges = ndimage.gaussian_gradient_magnitude(image[box].astype(float), (0.2, 1, 1))
        flooded[box] = watershed(edges, seeds) == 2
        scores.setdefault("scikit-image watershed", []).append(dice(flooded, truth))
        for further in range(6):
            found = annotation.outline(image, strokes, spacing=GLIOMA_SPACING).labels > 0
            if further in (0, 1, 5):
                name = "Outline" + f", {further} further" * bool(further)
                scores.setdefault(name, []).append(dice(found, truth))
            correct(strokes, found, truth)
    for name, each in scores.items():
        yield {"Method": name, **by_half(each), "worst": min(each)}


def _faint_structures():
    """For each kind, the (image, truth) pairs of each scan."""
    heads = []
    for path in sorted(folder("heads/ixi").glob("*_muse.nii.gz"))[:6]:
        paths = path.with_name(path.name.replace("_muse", "")), path
        image, muse = (np.asarray(nibabel.load(each).dataobj).T for each in paths)
        heads.append([(image, muse == label) for label in MUSE_STRUCTURES])
    yield "deep brain", heads
    yield "hippocampus", [[(image, ids > 0)] for image, ids in labelled("outlines/hippocampus")]


def _loosened(strokes, truth, rng):
    """With a ring that bridges dents, and whose gap wanders between half and 2.5 times its own."""
    z, loose = strokes.any(axis=(1, 2)).argmax(), strokes * (strokes == 2)
    away, off_hull = map(ndimage.distance_transform_edt, (~truth[z], ~convex_hull_image(truth[z])))
    wander = ndimage.gaussian_filter(rng.normal(size=away.shape), 8)
    gaps = away[strokes[z] == 1].min() * np.exp(0.45 * wander / wander.std()).clip(0.5, 2.5)
    within = ndimage.binary_fill_holes((away + off_hull < 2 * gaps) | (away <= 1))
    loose[z, ndimage.binary_dilation(within, np.ones((3, 3))) & ~within] = 1
    return loose


@table(timed=False)
def faint():
    """Outline at low contrast.

    As above, but an even ring lies 3 pixels outside. "Deep brain" is six structures of six heads at
    2 mm, model-labelled by DLMUSE. The 12 hippocampi at 1 mm were labelled at Vanderbilt.
    """
    rng = np.random.default_rng(0)
    for name, scans in _faint_structures():
        for ring in "even", "loose":
            scores = [[] for _ in scans]
            for scored, pairs in zip(scores, scans, strict=True):
                for image, truth in pairs:
                    strokes = first_strokes(truth, 3)
                    strokes = _loosened(strokes, truth, rng) if ring == "loose" else strokes
                    scored.append(dice(annotation.outline(image, strokes).labels > 0, truth))
            yield {"Set": name, "Ring": ring, **by_half(scores)}


def _abdomen(name):
    path = folder("outlines/abdomen") / f"{name}.nii.gz"
    return np.ascontiguousarray(np.asarray(nibabel.load(path).dataobj).T)


def _ct_kidney(ct, poles):
    """A reference from a watershed between two ellipsoids, which lie in and around the kidney."""
    half = np.subtract(poles[1], poles[0]) / 2
    offsets = np.moveaxis(np.indices(ct.shape), 0, -1) - np.mean(poles, axis=0)
    along = offsets @ half / (half @ half)
    across = np.linalg.norm(offsets - along[..., None] * half, axis=-1) / 10.5
    radii = np.hypot(along, across)
    markers = 2 * (radii < 0.75) + (radii > 1.3)
    smooth = ndimage.gaussian_filter(np.minimum(ct, 60).astype(float), 0.5)
    return ndimage.binary_opening((watershed(-smooth, markers) == 2) & (smooth > -25))


def _long_structures():
    """The name of each set, its spacing, and the (image, truth) pairs of its structures."""
    mr = _abdomen("mr")
    organs = _abdomen("mr_label")
    yield "MR organs", None, [(mr, organs == label) for label in MR_ORGANS]
    ct = _abdomen("ct")
    yield "CT kidneys", None, [(ct, _ct_kidney(ct, poles)) for poles in CT_KIDNEY_POLES]
    gliomas = [(image, truth > 0) for image, truth in labelled("outlines/glioma")]
    yield "gliomas", GLIOMA_SPACING, gliomas
    hippocampi = [(image, ids > 0) for image, ids in labelled("outlines/hippocampus")]
    yield "hippocampi, along", None, hippocampi
    yield "hippocampi, across", None, [tuple(e.swapaxes(0, 1) for e in pair) for pair in hippocampi]
    tumour = SimpleITK.ReadImage(folder("outlines/tumour") / "brain1.nrrd")
    mask = SimpleITK.ReadImage(folder("outlines/tumour") / "brain1_label.nrrd")
    pair = SimpleITK.GetArrayFromImage(tumour), SimpleITK.GetArrayFromImage(mask) > 0
    yield "tumour", tumour.GetSpacing()[::-1], [pair]


def _off_centre(truth):
    """The strokes of `first_strokes`, a quarter of the way along the structure."""
    used = np.flatnonzero(truth.any(axis=(1, 2)))
    section = np.zeros_like(truth)
    section[used[len(used) // 4]] = truth[used[len(used) // 4]]
    return first_strokes(section, 3)


def _ways_to_draw(truth, rng):
    return {
        "even": first_strokes(truth),
        "loose": _loosened(first_strokes(truth, 3), truth, rng),
        "off centre": _off_centre(truth),
    }


@table(timed=False)
def organs():
    """Outline on organs and tumours.

    Mean 3D Dice from a cross and a ring on one slice. An even ring lies 6 to 7.5 pixels outside,
    and a loose one 1.5 to 7.5. An off-centre ring lies 3 pixels outside, a quarter of the way
    along. The 12 MR organs (TotalSegmentator) and two CT kidneys (a watershed) are model-labelled,
    at 3 mm. The tumour is pyradiomics' example, whose mask has a second piece. Some held-out
    failures were looked at.
    """
    rng = np.random.default_rng(0)
    for name, spacing, pairs in _long_structures():
        scores = {}
        further = []
        for image, truth in pairs:
            for ring, strokes in _ways_to_draw(truth, rng).items():
                found = annotation.outline(image, strokes, spacing=spacing).labels > 0
                scores.setdefault(ring, []).append(dice(found, truth))
                if ring == "even":
                    correct(strokes, found, truth)
                    found = annotation.outline(image, strokes, spacing=spacing).labels > 0
                    further.append(dice(found, truth))
        for ring, each in (scores | {"even, 1 further stroke": further}).items():
            halves = by_half(each) if len(each) > 1 else {"tuned on": each[0], "all": each[0]}
            yield {"Set": name, "Ring": ring, **{half: halves.get(half, "") for half in HALVES}}


@table(timed=False)
def open_ends():
    """Whether Outline marks where it stopped short.

    Both ends of each outline of organs and tumours. An end is short if over 5% of the structure
    lies beyond it, and complete if under 1% does.
    """
    rng = np.random.default_rng(0)
    rows = {half: {"short": [], "complete": []} for half in ("tuned on", "held out")}
    for _, spacing, pairs in _long_structures():
        for index, (image, truth) in enumerate(pairs):
            ends = rows["held out" if index % 2 else "tuned on"]
            for strokes in _ways_to_draw(truth, rng).values():
                result = annotation.outline(image, strokes, spacing=spacing)
                for missed, is_marked in _ends_of(result, truth):
                    if missed > 0.05 or missed < 0.01:
                        ends["short" if missed > 0.05 else "complete"].append(is_marked)
    for half, ends in rows.items():
        row = {"Structures": half}
        for kind, marks in ends.items():
            row |= {f"{kind} ends": len(marks), f"{kind} and marked": sum(marks)}
        yield row


def _ends_of(result, truth):
    """For each end, the share of the truth beyond it and whether it is marked as open."""
    used = np.flatnonzero(result.labels.any(axis=(1, 2)))
    marked = np.array([end.pixel[0] for end in result.open_ends[2]])
    yield truth[: used[0]].sum() / truth.sum(), bool((marked < used.mean()).any())
    yield truth[used[-1] + 1 :].sum() / truth.sum(), bool((marked > used.mean()).any())


@table(timed=False)
def click():
    """One click on an object.

    Mean Dice for up to 8 objects of each image. The click is at a random pixel with at least 0.6 of
    the greatest depth. For half of the clicks, the neighbours are already labelled. A refusal
    scores 0.
    """
    for name in ("cells/fluorescence", "cells/stained", "cells/monuseg", "outlines/glioma"):
        rng, scores = np.random.default_rng(0), []
        for image, labels in labelled(name):
            outliner = Outliner(image, GLIOMA_SPACING if labels.ndim == 3 else None)
            ids = rng.permutation(np.unique(labels)[1:])[:8]
            taken = (labels * (labels != each) * (k % 2) for k, each in enumerate(ids))
            pairs = zip(ids, taken, strict=True)
            scores.append([_clicked(outliner, labels == k, rest, rng) for k, rest in pairs])
        yield {
            "Set": name.partition("/")[2],
            **by_half(scores),
            "median": float(np.median(np.hstack(scores))),
        }


def _clicked(outliner, truth, taken, rng):
    at = (int(truth.sum(axis=(1, 2)).argmax()),) if truth.ndim == 3 else ()
    depth = ndimage.distance_transform_edt(truth[at])
    pixel = (*at, *rng.choice(np.argwhere(depth >= 0.6 * depth.max())).tolist())
    found = np.zeros(truth.shape, bool)
    try:
        found[object_at(outliner, pixel, (len(at), len(at) + 1), taken)] = True
    except SegscopeError:
        return 0.0
    return dice(found, truth)


@table(timed=False)
def between_slices():
    """Filling between slices.

    Mean Dice on the slices that were left out. The first and last slice are kept, and every fifth
    (12 hippocampi) or third (14 gliomas) between them.
    """
    sets = (("hippocampus", 1, 5, None), ("glioma", 0, 3, GLIOMA_SPACING))
    for name, axis, every, spacing in sets:
        scores = {"nearest painted slice": [], "shape alone": [], "with the image": []}
        for image, truth in labelled(f"outlines/{name}"):
            image, truth = np.moveaxis(image, axis, 0), np.moveaxis(truth > 0, axis, 0)
            used = np.flatnonzero(truth.any(axis=(1, 2)))
            kept = np.union1d(used[::every], used[-1])
            left_out, painted = np.setdiff1d(used, kept), np.zeros_like(truth)
            painted[kept] = truth[kept]
            filled = [
                truth[kept[np.abs(left_out[:, None] - kept).argmin(axis=1)]],
                *(
                    refine.interpolate_slices(painted, 0, e, spacing=spacing)[left_out] > 0
                    for e in (None, image)
                ),
            ]
            for each, found in zip(scores.values(), filled, strict=True):
                each.append(dice(found, truth[left_out]))
        for method, each in scores.items():
            yield {"Set": name, "Method": method, **by_half(each)}


@table(timed=True)
def speed():
    """Speed of Outline.

    Two gliomas, enlarged to 0.5 x 0.5 x 2.5 mm in a scan of 512 x 512 x 120. Outline gets the whole
    scan. scikit-image's `random_walker` gets only the box.
    """
    spacing, shape = (2.5, 0.5, 0.5), (120, 512, 512)
    for image, truth in labelled("outlines/glioma")[1:3]:
        image, truth = ndimage.zoom(image, 2, order=1), ndimage.zoom(truth > 0, 2, order=0)
        image, truth = (np.pad(e, [(0, 120 - len(e)), (0, 0), (0, 0)]) for e in (image, truth))
        assert image.shape == shape
        strokes, box = first_strokes(truth), box_around(truth, (1, 9, 9))
        ours = seconds(lambda: annotation.outline(image, strokes, spacing=spacing))  # noqa: B023
        peer = seconds(lambda: walked(image[box], strokes[box], spacing), 1, warm=False)  # noqa: B023
        yield {
            "Box": " x ".join(map(str, image[box].shape)),
            "Outline (ms)": 1e3 * ours,
            "random_walker (ms)": 1e3 * peer,
            "times as fast": peer / ours,
        }


@table(timed=True)
def measuring():
    """`measure.regions` on 10,000 objects.

    Blobs on a 16-bit image of 2200 x 2200 pixels. `regions` always gives all its columns.
    """
    rng = np.random.default_rng(0)
    labels = ndimage.label(ndimage.gaussian_filter(rng.normal(size=(2200, 2200)), 3) > 0.085)[0]
    labels[labels > 10_000] = 0
    image = rng.integers(0, 4096, labels.shape, np.uint16)
    few = ["label", "area", "centroid", "intensity_mean"]
    more = [f"intensity_{each}" for each in ("std", "min", "max")]
    more += ["axis_major_length", "axis_minor_length", "eccentricity", "solidity"]
    ours = seconds(lambda: measure.regions(labels, image))
    for name, asked in (("four", few), ("shape too", [*few, *more, "perimeter_crofton"])):
        peer = seconds(lambda: regionprops_table(labels, image, asked), 1, warm=False)  # noqa: B023
        yield {
            "Peer's columns": name,
            "objects": int(labels.max()),
            "regions (ms)": 1e3 * ours,
            "regionprops_table (ms)": 1e3 * peer,
            "times as fast": peer / ours,
        }
