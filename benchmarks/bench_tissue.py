import subprocess
import sys

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d

from benchmarks.harness import seconds, table
from napari_segscope import geometry, metrics, samples, segment
from napari_segscope.segment.brain.head import forget_fit
from support.datasets import brainweb, folder
from support.heads import (
    STRUCTURES,
    head,
    ixi_halves,
    ixi_scores,
    overlap,
    tissue_scores,
    white_in_rim_ml,
    with_wide_ventricles,
)
from support.memory import extra_bytes

NOISES = {
    "9% noise": (9, False),
    "9% noise, 40% field": (9, True),
    "3% noise": (3, False),
    "No noise": (0, False),
}
T1_LEVELS = (45, 111, 150)
PEAK_MEMORY = """
from support.heads import head
from napari_segscope import segment
segment.structures(head("studyforrest_T1")).table
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9)
"""


def mean_dice(labels, truth):
    return float(np.mean(list(metrics.dice(labels, truth, match=True).values())))


@table(timed=False)
def heads():
    """Ten raw IXI heads.

    Mean Dice on T1 scans at 2 mm, five of them held out. The reference is model-labelled by DLMUSE.
    Its cortex is thicker than the intensity shows, and its amygdala is about half the size of
    FreeSurfer's. The row of the nuclei (thalamus, caudate, putamen) is a fraction. "By intensity
    alone" is `atlas=False` with the reference's mask.
    """
    columns = {}
    for title, names in ixi_halves().items():
        scores = pd.DataFrame(map(ixi_scores, names))
        plain = pd.DataFrame(map(by_intensity, names)).add_suffix(", by intensity alone")
        columns[title] = pd.concat([scores, plain], axis=1).mean().to_dict()
        columns[title]["Brain mask, worst head"] = scores["Brain mask"].min()
    for row in dict.fromkeys(["Brain mask", "Brain mask, worst head", *columns["Held out"]]):
        halves = {title: float(column[row]) for title, column in columns.items()}
        yield {"Measure": row, **halves}


def by_intensity(name):
    found = segment.tissue(head(name), mask=head(f"{name}_label"), atlas=False)
    return tissue_scores(found.labels, name)


@table(timed=False)
def other_heads():
    """The brain mask of other raw heads.

    The clinical scans have slices of 3 to 4 mm. Their reference masks are coarse, and are not known
    to be drawn by a person. None is held out.
    """
    for noise, field in (0, False), (9, True):
        image, truth = brainweb(noise, field, stripped=False)
        found = segment.brain_mask(geometry.Scan.placed(image, np.eye(4)))
        title = f"BrainWeb, {noise}% noise" + ", 40% field" * field
        yield mask_row(title, found, truth)
    for path in sorted(folder("heads/clinical").glob("*_label.nii.gz")):
        name = path.name.removesuffix("_label.nii.gz")
        found = segment.brain_mask(head(f"clinical/{name}"))
        yield mask_row(name, found, head(f"clinical/{name}_label").data)


@table(timed=False)
def ibsr():
    """Four skull-stripped T1 scans of IBSR.

    Dice against tissues drawn at Massachusetts General Hospital, whose grey matter includes the
    sulci. We looked at these scans, but tuned no constant on them.
    """
    for path in sorted(folder("heads/ibsr").glob("IBSR_??.nii.gz")):
        name = path.name.removesuffix(".nii.gz")
        labels = segment.tissue(head(f"ibsr/{name}")).labels
        truth = head(f"ibsr/{name}_label").data
        grey = overlap(labels == 2, truth == 2)
        yield {"Scan": name, "Grey": grey, "White": overlap(labels == 3, truth == 3)}


@table(timed=False)
def rim():
    """False white matter at the skull.

    Millilitres that `tissue` calls white matter within 2 mm of the edge of its mask. Both T2 scans
    were used for tuning.
    """
    names = ["unusual/patient03_T2", "unusual/patient03_T1"]
    names += [f"clinical/patient01_study1_{contrast}" for contrast in ("T2W", "T1W", "FLAIR")]
    for name in names:
        yield {"Scan": name.partition("/")[2], "mL": white_in_rim_ml(head(name))}


@table(timed=False)
def ventricles():
    """`structures` with very large ventricles.

    The lateral ventricles of each IXI head are widened by 11 mm, without moving the tissue around
    them. IXI012, 146, 284, 452 and 600 were used for tuning, at other widths.
    """
    for name in sorted(name for half in ixi_halves().values() for name in half):
        scan, truth = with_wide_ventricles(name, 11)
        found = np.isin(segment.structures(scan).labels, STRUCTURES["Lateral ventricle"][1])
        voxel_ml = np.prod(scan.spacing) / 1000
        yield {
            "Scan": name.partition("/")[2],
            "True mL": round(truth.sum() * voxel_ml),
            "Found mL": round(found.sum() * voxel_ml),
            "Dice": overlap(found, truth),
        }


def mask_row(title, found, truth):
    dice = overlap(found.labels > 0, truth > 0)
    return {"Scan": title, "Contrast found": found.report["contrast"], "Dice": dice}


@table(timed=False)
def visits():
    """Volumes at two visits.

    Raw T1 scans in 3 mm slices of two people with multiple sclerosis: millilitres at the first
    visit, and the change. The first scan of patient01 has another voxel size, and misses the top of
    the head and the bottom of the cerebellum.
    """
    columns = {}
    for person in "patient01", "patient12":
        first, second = (volumes(head(f"clinical/{person}_study{n}_T1W")) for n in (1, 2))
        columns[person] = {k: f"{ml:.1f}, {second[k] / ml - 1:+.1%}" for k, ml in first.items()}
    for row in first:
        yield {"Volume": row, **{person: column[row] for person, column in columns.items()}}


def volumes(scan):
    tissues = segment.tissue(scan).table.set_index("name")["volume_ml"]
    parts = segment.structures(scan).table.set_index("label")["volume_ml"]
    return {
        "Inside the skull": tissues.sum(),
        "Grey and white together": tissues.sum() - tissues["CSF"],
        **tissues,
        **{name: parts.reindex(ids).sum() for name, (_, ids) in STRUCTURES.items()},
    }


@table(timed=True)
def head_speed():
    """Speed on a raw 1 mm head.

    The studyforrest head, including the atlas fit. Atropos runs as above, gets the brain mask and
    finds only tissues. The peak is that of a whole process.
    """
    command = [sys.executable, "-c", PEAK_MEMORY]
    scan = head("studyforrest_T1")
    segment.structures(scan)
    peak = float(subprocess.run(command, capture_output=True, check=True).stdout)
    peer, _ = atropos(scan.data, segment.brain_mask(scan).labels)
    for method in segment.structures, segment.tissue, segment.brain_mask:
        ours = seconds(lambda method=method: (forget_fit(), method(scan)), repeats=3)
        memory = {"Peak GB": peak} if method is segment.structures else {}
        yield {
            "Method": f"`{method.__name__}`",
            "Seconds": ours,
            "Times as fast": peer / ours,
        } | memory
    yield {"Method": "Atropos", "Seconds": peer}


def atropos(image, mask):
    """Its seconds and its labels."""
    import ants

    given = {"a": image, "x": mask > 0}
    given = {name: ants.from_numpy(each.astype(np.float32)) for name, each in given.items()}
    found = {}
    taken = seconds(
        lambda: found.update(ants.atropos(**given, i="kmeans[3]", m="[0.3,1x1x1]", c="[5,0]")),
        repeats=1,
        warm=False,
    )
    return taken, found["segmentation"].numpy()


@table(timed=False)
def accuracy():
    """`tissue` on BrainWeb.

    Mean Dice of CSF, grey matter and white matter. `tissue` runs on a plain array, except in the
    column "With the atlas". The last three columns turn one stage off. The constants were tuned on
    this brain.
    """
    for title, (noise, field) in NOISES.items():
        image, truth = brainweb(noise, field)
        runs = {
            "`tissue`": segment.tissue(image),
            "With the atlas": segment.tissue(geometry.Scan.placed(image, np.eye(4))),
            "With a mask": segment.tissue(image, mask=truth),
            "`kmeans`": segment.kmeans(image, mask=truth),
            "No denoising": segment.tissue(image, denoising=0),
            "No prior": segment.tissue(image, smoothness=0),
            "No field": segment.tissue(image, field_degree=0),
        }
        scores = {name: mean_dice(run.labels, truth) for name, run in runs.items()}
        yield {"Input": title, **scores}


def other_scans():
    clean, truth = brainweb(0)
    gain = brainweb(0, True)[0] / np.where(clean > 0, clean, np.inf)
    random = np.random.default_rng(1)

    def scan(noise, field, levels=T1_LEVELS, thickness=1):
        image = np.interp(brainweb(0, stripped=False)[0], T1_LEVELS, levels)
        image = uniform_filter1d(image, thickness, axis=2) * (1 + (gain - 1) * field / 40)
        real, imaginary = 1.5 * noise * random.standard_normal((2, *image.shape), np.float32)
        return np.hypot(image + real, imaginary) * (truth > 0)

    t1, t2 = scan(9, 20), scan(3, 20, (150, 62, 45))
    yield "5% noise, 100% field", scan(5, 100), truth, {}
    yield "15% noise", scan(15, 0), truth, {}
    yield "9% noise, 20% field", t1, truth, {}
    yield "One axial slice of that", t1[..., 80], truth[..., 80], {}
    yield "T2-like, 3% noise, 20% field", t2, truth, {}
    yield "Those two as channels", np.stack([t1, t2]), truth, {"channel_axis": 0}
    yield "PD-like, 3% noise, 20% field", scan(3, 20, (150, 138, 112)), truth, {}
    thick = scan(3, 20, thickness=5)[..., ::5]
    yield "5 mm slices, 3% noise, 20% field", thick, truth[..., ::5], {"spacing": (1, 1, 5)}
    for title, shape in ("Phantom", (112, 144, 120)), ("Phantom at 2 mm", (70, 90, 75)):
        phantom = samples.brain_phantom(shape)
        yield title, phantom.image, phantom.truth, {}


@table(timed=False)
def other_inputs():
    """`tissue` on other kinds of scan.

    Mean Dice. The T2-like and PD-like scans are BrainWeb's T1 with remapped intensities, and the
    thick slices are averages of it. All were used for tuning.
    """
    for title, image, truth, options in other_scans():
        yield {
            "Input": title,
            "`tissue`": mean_dice(segment.tissue(image, **options).labels, truth),
            "`kmeans`": mean_dice(segment.kmeans(image, mask=truth, **options).labels, truth),
        }


@table(timed=False)
def estimates():
    """The noise, bias field and error rate that `tissue` estimates.

    On BrainWeb. Noise is a standard deviation. The doubtful tenth is the 10% of voxels with the
    lowest top membership. The expected error rate is 1 minus the mean top membership.
    """
    for title, (noise, field) in NOISES.items():
        image, truth = brainweb(noise, field)
        result = segment.tissue(image)
        sure, wrong = result.memberships.max(axis=0)[truth > 0], (result.labels != truth)[truth > 0]
        doubtful = np.argsort(sure)[: len(sure) // 10]
        yield {
            "Input": title,
            "Noise added": f"{1.5 * noise:.1f}",
            "Noise found": f"{result.report['noise']:.1f}",
            "Field found": f"{result.report['field_percent']:.0f}%",
            "Errors in the doubtful tenth": f"{wrong[doubtful].sum() / wrong.sum():.0%}",
            "Error rate": f"{wrong.mean():.1%}",
            "Expected": f"{1 - sure.mean():.1%}",
        }


@table(timed=True)
def speed():
    """Speed of `tissue`.

    BrainWeb with 9% noise. The peer is one run of `ants.atropos(i="kmeans[3]", m="[0.3,1x1x1]",
    c="[5,0]")`. Memory is the peak, in float32 volumes.
    """
    image, truth = brainweb(9)
    peer, labels = atropos(image, truth)
    ours = seconds(lambda: segment.tissue(image))
    yield {
        "Method": "`tissue`",
        "Seconds": ours,
        "Dice": mean_dice(segment.tissue(image).labels, truth),
        "Times as fast": peer / ours,
        "Extra memory, in volumes": extra_bytes(lambda: segment.tissue(image)) / image.nbytes,
    }
    dice = mean_dice(labels, truth)
    yield {"Method": "Atropos", "Seconds": peer, "Dice": dice}
