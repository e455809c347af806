from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
from scipy.io import loadmat

from benchmarks.harness import run_command, seconds, table
from napari_segscope import catalog, metrics
from support import datasets
from support.memory import extra_bytes


@table(timed=False)
def berkeley():
    """The Berkeley benchmark's worked example.

    Five segmentations of each of five images, against every human subject. The last column compares
    with the published values, which have six digits.
    """
    bench = datasets.folder("bsds/bench")
    paths = sorted((bench / "segs").iterdir())
    truths = [datasets.berkeley_subjects(bench / "groundTruth" / path.name) for path in paths]
    published = np.c_[
        np.loadtxt(bench / "expected/eval_RI_VOI_thr.txt")[:, 1:],
        np.loadtxt(bench / "expected/eval_cover_th.txt")[:, 1],
    ]
    for level, found in enumerate(zip(*(loadmat(path)["segs"][0] for path in paths), strict=True)):
        images = list(zip(found, truths, strict=True))
        ours = {
            "PRI": np.mean([metrics.rand_index(*each) for each in images]),
            "VoI": np.mean([metrics.variation_of_information(*each) for each in images]),
            "Covering": metrics.pooled_covering(images),
        }
        difference = np.abs(list(ours.values()) - published[level]).max()
        shown = {name: f"{value:.6f}" for name, value in ours.items()}
        yield {"Segmentation": level + 1, **shown, "Largest difference": f"{difference:.1e}"}


@table(timed=True)
def speed():
    """Speed of the metrics.

    The three BrainWeb classes (181 x 217 x 181) against a copy that is shifted by one voxel.
    """
    from medpy.metric.binary import hd95
    from skimage.metrics import variation_of_information

    truth = datasets.brainweb_labels()
    labels = np.roll(truth, 1, axis=0)
    jobs = [
        (
            "Variation of information",
            lambda: metrics.variation_of_information(labels, truth),
            "scikit-image",
            seconds(lambda: variation_of_information(truth, labels), 2, warm=False),
        ),
        (
            "95% Hausdorff distance",
            lambda: metrics.hausdorff(labels, truth, percentile=95),
            "medpy",
            seconds(lambda: [hd95(labels == k, truth == k) for k in (1, 2, 3)], 1, warm=False),
        ),
    ]
    for name, work, peer, theirs in jobs:
        ours = seconds(work, 15)
        yield {
            "Metric": name,
            "Ours (ms)": 1000 * ours,
            "Peer": peer,
            "Peer (ms)": 1000 * theirs,
            "Times as fast": theirs / ours,
        }


def _write_study(folder, truth, n_cases):
    """Each case is the reference, moved by a few voxels."""
    random = np.random.default_rng(0)
    for name in ("truth", "method"):
        (folder / name).mkdir(parents=True)
    for case in range(n_cases):
        labels = np.roll(truth, random.integers(1, 4, 3), axis=(0, 1, 2))
        for name, data in (("truth", truth), ("method", labels)):
            nibabel.save(nibabel.Nifti1Image(data, np.eye(4)), folder / name / f"c{case}.nii.gz")


def _score_with_medpy(folder, n_cases):
    from medpy.metric.binary import dc, hd95

    for case in range(n_cases):
        labels = np.asarray(nibabel.load(folder / "method" / f"c{case}.nii.gz").dataobj)
        truth = np.asarray(nibabel.load(folder / "truth" / f"c{case}.nii.gz").dataobj)
        for label in range(1, truth.max() + 1):
            dc(labels == label, truth == label)
            hd95(labels == label, truth == label)


@table(timed=True)
def study():
    """A study through the command.

    `segscope evaluate` with Dice and the 95% Hausdorff distance, from its start to its report, on
    BrainWeb volumes of 181 x 217 x 181. The peer is a loop over nibabel and medpy, timed on four
    volumes and scaled. Memory is the process's resident peak.
    """
    tissues = datasets.brainweb_labels().astype(np.uint8)
    studies = [("White matter", 10), ("White matter", 100), ("Three tissues", 100)]
    for name, n_cases in studies:
        truth = tissues if name == "Three tissues" else (tissues == 3).astype(np.uint8)
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            _write_study(folder, truth, n_cases)
            options = ["--metrics", "dice", "hausdorff_95", "--out", folder / "scores"]
            command = ["evaluate", folder / "method", "--truth", folder / "truth", *options]
            if n_cases < 100:
                run_command(*command)
            ours, peak = run_command(*command)
            theirs = seconds(partial(_score_with_medpy, folder, 4), 1, warm=False) * n_cases / 4
        yield {
            "Labels": name,
            "Volumes": n_cases,
            "Seconds": ours,
            "Times as fast as medpy": theirs / ours,
            "Memory, MB": peak / 1e6,
        }


def _scenes(depth):
    """Labels, truth and image of each kind, `depth` x 128 x 128."""
    shape, rng = (depth, 128, 128), np.random.default_rng(0)
    z, y, x = np.indices(shape, np.int32)
    cubes = 1 + z // 4 * 1024 + y // 4 * 32 + x // 4
    image = rng.integers(0, 256, shape, np.uint8)
    return {
        "cubes": (np.roll(cubes, 1, axis=2), cubes, image),
        "noise": (*rng.integers(0, 4, (2, *shape), np.uint8), image),
        "flat": (np.ones(shape, np.uint8),) * 3,
    }


@table(timed=True)
def scaling():
    """The metrics at ten times the size.

    Time and peak memory at 3.3 million voxels over those at 0.33 million, so 10 is linear. The
    labels are cubes of 4 x 4 x 4 voxels, noise of four classes, and one class.
    """
    small, large = _scenes(20), _scenes(200)
    for entry in catalog.METRICS:
        row = {"Metric": entry.title}
        for kind in small:
            runs = [
                partial(entry.function, labels, image if "image" in entry.parameters else truth)
                for labels, truth, image in (small[kind], large[kind])
            ]
            few, many = (extra_bytes(run) for run in runs)
            growth = seconds(runs[1], 1, warm=False) / seconds(runs[0], 2, warm=False)
            row |= {f"Time, {kind}": f"{growth:.1f}", f"Memory, {kind}": f"{many / few:.1f}"}
        yield row
