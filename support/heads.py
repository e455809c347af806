"""The public head scans, and how a result is scored on them."""

import numpy as np
from scipy import ndimage

from napari_segscope import io, segment
from support.datasets import folder

STRUCTURES = {
    "Lateral ventricle": ((49, 50, 51, 52), (4, 5, 43, 44)),
    "Thalamus": ((59, 60), (10, 49)),
    "Caudate": ((36, 37), (11, 50)),
    "Putamen": ((57, 58), (12, 51)),
    "Pallidum": ((55, 56), (13, 52)),
    "Hippocampus": ((47, 48), (17, 53)),
    "Amygdala": ((31, 32), (18, 54)),
    "Brainstem": ((35,), (16,)),
    "Cerebellum": ((38, 39, 40, 41, 71, 72, 73), (7, 8, 46, 47)),
}
"""Each structure's ids in MUSE's labels and in FreeSurfer's."""
NUCLEI = [label for name in ("Thalamus", "Caudate", "Putamen") for label in STRUCTURES[name][0]]


def head(name):
    return io.read(folder("heads") / f"{name}.nii.gz")


def ixi_halves():
    """The names of the IXI heads that the constants were chosen on, and of the others."""
    names = [f"ixi/{path.name[:6]}" for path in sorted(folder("heads/ixi").glob("IXI???.nii.gz"))]
    return {"Tuned on": names[::2], "Held out": names[1::2]}


def overlap(first, second):
    return float(2 * (first & second).sum() / (first.sum() + second.sum()))


def tissue_scores(labels, name):
    truth, muse = head(f"{name}_label").data, head(f"{name}_muse").data
    scored = np.isin(truth, (1, 2, 3))
    return {
        "Grey": overlap(labels[scored] == 2, truth[scored] == 2),
        "White": overlap(labels[scored] == 3, truth[scored] == 3),
        "Nuclei called grey": float(np.mean(labels[np.isin(muse, NUCLEI)] == 2)),
    }


def ixi_scores(name):
    """Dice of the mask, the tissues and each structure, from the raw head at the defaults."""
    scan, truth, muse = (head(name + part) for part in ("", "_label", "_muse"))
    found = segment.structures(scan).labels
    each = {
        title: overlap(np.isin(found, ours), np.isin(muse.data, theirs))
        for title, (theirs, ours) in STRUCTURES.items()
    }
    theirs, ours = STRUCTURES["Amygdala"]
    amygdala = np.isin(muse.data, theirs)
    return {
        "Brain mask": overlap(segment.brain_mask(scan).labels > 0, truth.data > 0),
        **tissue_scores(segment.tissue(scan).labels, name),
        "Nine structures": float(np.mean(list(each.values()))),
        **each,
        "Amygdala, share of the reference's found": float(np.isin(found[amygdala], ours).mean()),
        "Amygdala, size over the reference's": np.isin(found, ours).sum() / amygdala.sum(),
    }


def named(result, name):
    """The voxels of the class with this name."""
    [label] = result.table.query("name == @name")["label"]
    return np.asarray(result.labels) == label


def white_in_rim_ml(scan):
    """How much white matter `tissue` finds within 2 mm of the edge of its own mask."""
    result = segment.tissue(scan)
    is_rim = ndimage.distance_transform_edt(result.labels > 0, scan.spacing) <= 2
    return float((named(result, "White matter") & is_rim).sum() * np.prod(scan.spacing) / 1000)


def with_wide_ventricles(name, reach_mm):
    """An IXI head whose lateral ventricles reach this far into deep tissue, and their mask."""
    scan = head(name)
    tissues = head(f"{name}_label").data
    parts = head(f"{name}_muse").data
    before = np.isin(parts, (51, 52))
    room = ndimage.binary_opening((tissues == 3) | before | np.isin(parts, (36, 37)))
    room &= ndimage.distance_transform_edt(tissues > 0, scan.spacing) > 14
    room &= ndimage.distance_transform_edt(~before, scan.spacing) <= reach_mm
    wide = ndimage.binary_propagation(before, mask=before | room)
    level = np.median(scan.data[ndimage.binary_erosion(before)])
    fluid = np.random.default_rng(0).normal(level, 0.08 * level, wide.shape)
    share = ndimage.gaussian_filter(np.float32(wide), 0.4)
    return scan.with_data(np.float32(scan.data * (1 - share) + fluid * share)), wide


def lesion_scores(found, truth):
    """Dice, and the F1 of 26-connected lesions with its parts, where any overlap is a hit."""
    in_both = found & truth
    shares = []
    for mask in found, truth:
        pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
        shares.append(len(np.unique(pieces[in_both])) / max(count, 1))
    precision, recall = shares
    f1 = 2 * precision * recall / (precision + recall) if in_both.any() else 0.0
    return {"Dice": overlap(found, truth), "F1": f1, "Precision": precision, "Recall": recall}
