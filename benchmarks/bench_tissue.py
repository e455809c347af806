import numpy as np
from scipy.ndimage import uniform_filter1d

from benchmarks.datasets import brainweb
from benchmarks.harness import extra_bytes, seconds, table
from napari_segscope import metrics, samples, segment

TARGETS = {
    "9% noise": (9, False, 0.940),
    "9% noise, 40% field": (9, True, 0.932),
    "3% noise": (3, False, 0.963),
    "No noise": (0, False, 0.975),
}
T1_LEVELS = (45, 111, 150)


def mean_dice(labels, truth):
    return float(np.mean(list(metrics.dice(labels, truth, match=True).values())))


@table(timed=False)
def accuracy():
    """`tissue` on BrainWeb.

    Mean Dice of CSF, grey and white matter, with Rician noise added to the clean scan. `tissue` is
    at its defaults; the last columns turn one stage off. Its constants were chosen on this brain
    and on the phantom.
    """
    for title, (noise, field, target) in TARGETS.items():
        image, truth = brainweb(noise, field)
        runs = {
            "`tissue`": segment.tissue(image),
            "With a mask": segment.tissue(image, mask=truth),
            "`kmeans`": segment.kmeans(image, mask=truth),
            "No denoising": segment.tissue(image, denoising=0),
            "No prior": segment.tissue(image, smoothness=0),
            "No field": segment.tissue(image, field_degree=0),
        }
        scores = {name: mean_dice(run.labels, truth) for name, run in runs.items()}
        yield {"Input": title, "Target": target, **scores}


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

    Mean Dice at the defaults. All but the phantoms are made from BrainWeb's T1: the T2-like and
    PD-like scans by mapping its grey levels, and the thick slices by averaging.
    """
    for title, image, truth, options in other_scans():
        yield {
            "Input": title,
            "`tissue`": mean_dice(segment.tissue(image, **options).labels, truth),
            "`kmeans`": mean_dice(segment.kmeans(image, mask=truth, **options).labels, truth),
        }


@table(timed=False)
def estimates():
    """What `tissue` knows of its own noise and errors, on BrainWeb.

    The noise is a standard deviation, and should be within 15% of what was added. The doubtful
    tenth is the 10% of the brain with the lowest top membership; at 9% noise it should hold half
    of the errors. The expected error rate is 1 less the mean top membership.
    """
    for title, (noise, field, _) in TARGETS.items():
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
    """Speed and memory of `tissue`, against ANTs.

    BrainWeb with 9% noise, once compiled. The peer is one run of
    `ants.atropos(i="kmeans[3]", m="[0.3,1x1x1]", c="[5,0]")`. The target is 40 times its speed and
    the aim 100, in extra memory under 10 times the float32 volume.
    """
    import ants

    image, truth = brainweb(9)
    given = {"a": ants.from_numpy(image), "x": ants.from_numpy((truth > 0).astype(np.float32))}
    found = {}
    peer = seconds(
        lambda: found.update(ants.atropos(**given, i="kmeans[3]", m="[0.3,1x1x1]", c="[5,0]")),
        repeats=1,
        warm=False,
    )
    ours = seconds(lambda: segment.tissue(image))
    yield {
        "Method": "`tissue`",
        "Seconds": ours,
        "Dice": mean_dice(segment.tissue(image).labels, truth),
        "Times as fast": peer / ours,
        "Extra memory, in volumes": extra_bytes(lambda: segment.tissue(image)) / image.nbytes,
    }
    dice = mean_dice(found["segmentation"].numpy(), truth)
    yield {"Method": "Atropos", "Seconds": peer, "Dice": dice}
