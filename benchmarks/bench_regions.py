"""The HMRF methods and mean shift: the paper's experiments, speed and memory."""

from collections import defaultdict
from functools import cache, partial

import numpy as np
from skimage.measure import label
from skimage.segmentation import felzenszwalb

from benchmarks.harness import seconds, table
from napari_segscope import metrics, segment, superpixels
from support import datasets
from support.datasets import fewest_regions
from support.memory import extra_bytes
from support.noisy_regions import noisy_regions

METHODS = segment.hmrf_fcm, segment.local_fcm, segment.region_fcm
SCORES = {
    "PRI": metrics.rand_index,
    "VoI": metrics.variation_of_information,
    "GCE": metrics.global_consistency_error,
    "BDE": metrics.boundary_displacement_error,
}
PAPER = {"spatial_bandwidth": 10, "range_bandwidth": 10, "min_size": 80}
FIXED_COUNT = 7
THRESHOLDS = 0.5, 0.85, 0.99


def scores(labels, truth):
    return {name: score(labels, truth) for name, score in SCORES.items()}


def means(rows):
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


@cache
def photograph_scores():
    """Every variant's scores on each photograph. Superpixels are made once, and shared."""
    found = defaultdict(list)
    for image, subjects in datasets.berkeley():
        count = fewest_regions(subjects)
        given = {"superpixels": superpixels.mean_shift(image, **PAPER).labels}
        for method in METHODS:
            options = {} if method is segment.hmrf_fcm else given
            regions = method(image, count, n_regions=count, preset="photograph", **options)
            passes = {"passes": regions.report["iterations"]}
            variants = {
                "classes": regions.clustering.labels,
                "pieces": label(regions.clustering.labels, connectivity=1),
                "merged": regions.labels,
            }
            for name, labels in variants.items():
                found[method.__name__, name].append(scores(labels, subjects) | passes)
        run = partial(segment.region_fcm, image, preset="photograph", **given)
        found["fixed"].append(scores(run(FIXED_COUNT, n_regions=FIXED_COUNT).labels, subjects))
        for threshold in THRESHOLDS:
            result = regions.clustering if threshold == 0.85 else run(count, dominance=threshold)
            pieces = label(result.labels, connectivity=1)
            counts = {"pieces": pieces.max(), "dropped": count - result.report["classes_left"]}
            found[threshold].append(scores(pieces, subjects) | counts)
    return found


@table(timed=False)
def photographs():
    """Whole regions in photographs.

    `region_fcm` with the preset "photograph" and `n_regions`. A user does not know the count from
    the truth. The merge cost has no fitted weights. Its form was chosen on the tuning half, and the
    bins of its histograms on all. The other half was scored for two forms.
    """
    found = photograph_scores()
    merged = found["region_fcm", "merged"]
    rows = {
        "count from the truth": merged,
        "the same, tuning half": merged[::2],
        "the same, other half": merged[1::2],
        f"count {FIXED_COUNT} for all": found["fixed"],
    }
    for name, each in rows.items():
        yield {"run": name} | {score: means(each)[score] for score in SCORES}
    peer = [
        scores(felzenszwalb(image, scale=300, sigma=0.8, min_size=2000), subjects)
        for image, subjects in datasets.berkeley()
    ]
    yield {"run": "scikit-image `felzenszwalb(300, 0.8, 2000)`"} | means(peer)


@table(timed=False)
def paper():
    """The region paper's experiment: photographs.

    The number of classes is the fewest regions that any subject drew, from 2 to 10. "Pieces" is the
    paper's relabelling of connected components, and "merged" merges those down to that number.
    """
    for variant in "classes", "pieces", "merged":
        for method in METHODS:
            rows = photograph_scores()[method.__name__, variant]
            yield {"scored as": variant, "method": f"`{method.__name__}`"} | means(rows)


@table(timed=False)
def threshold():
    """The threshold for a dominant label.

    `region_fcm`, scored as connected pieces, with the mean number of pieces and of dropped classes.
    At 1 the method is `local_fcm`.
    """
    for each in THRESHOLDS:
        yield {"`dominance`": str(each)} | means(photograph_scores()[each])
    local = means(photograph_scores()["local_fcm", "pieces"])
    yield {"`dominance`": "1"} | {name: local[name] for name in SCORES}


@table(timed=False)
def noisy():
    """The region paper's experiment: noisy images.

    280 generated images of 256 x 256 pixels with 2 to 5 regions, half of them in colour, with 10%
    Gaussian noise. Accuracy is in percent. Such images were used for tuning.
    """
    found = defaultdict(list)
    for seed in range(280):
        image, truth = noisy_regions(seed)
        for method in METHODS:
            labels = metrics.match_labels(method(image, int(truth.max())).labels, truth)
            accuracy = 100 * metrics.accuracy(labels, truth)
            found[method].append({"accuracy": accuracy} | scores(labels, truth))
    for method, rows in found.items():
        row = {"method": f"`{method.__name__}`"} | means(rows)
        row["accuracy"] = f"{row['accuracy']:.2f}"
        row["worst accuracy"] = f"{min(each['accuracy'] for each in rows):.2f}"
        yield row


@table(timed=True)
def speed():
    """Speed of mean shift and the HMRF methods.

    The mean of 12 photographs of 481 x 321 pixels. The peer is only OpenCV's
    `pyrMeanShiftFiltering`, on one core, with both bandwidths 10 and no pyramid.
    """
    import cv2

    times = defaultdict(list)
    for image, subjects in datasets.berkeley(12):
        count = fewest_regions(subjects)
        jobs = {"`mean_shift`": partial(superpixels.mean_shift, image, **PAPER)}
        for method in METHODS:
            jobs[f"`{method.__name__}`"] = run = partial(method, image, count, preset="photograph")
        jobs["`region_fcm` with `n_regions`"] = partial(run, n_regions=count)
        for name, job in jobs.items():
            times[name].append(seconds(job, repeats=2, warm=not times[name]))
        peer = partial(cv2.pyrMeanShiftFiltering, image, 10, 10, maxLevel=0)
        times["OpenCV"].append(seconds(peer, repeats=1, warm=False))
    for name, each in times.items():
        ratio = sum(times["OpenCV"]) / sum(each)
        yield {"job": name, "ms": 1000 * np.mean(each), "times OpenCV's speed": f"{ratio:.1f}"}


@table(timed=False)
def memory():
    """Memory of `region_fcm`.

    The peak on slabs of BrainWeb with 9% noise. Voxels are those of the mask's bounding box.
    """
    image, labels = datasets.brainweb()
    for n_slices, n_classes in (20, 3), (60, 3), (180, 3), (60, 12), (60, 24):
        slab = np.s_[:, :, 90 - n_slices // 2 : 90 + n_slices // 2]
        mask = labels[slab] > 0
        voxels = np.prod([np.ptp(at) + 1 for at in np.nonzero(mask)])
        run = partial(segment.region_fcm, image[slab], n_classes, mask=mask, max_iterations=2)
        peak = extra_bytes(run)
        sizes = {"voxels": f"{voxels:,}", "classes": n_classes}
        yield sizes | {"MB": peak / 1e6, "bytes a voxel": peak / voxels}
