from collections import Counter
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.harness import seconds, table
from napari_segscope import io, segment
from napari_segscope.geometry.binding import labels_on
from napari_segscope.segment.brain.head import forget_fit
from napari_segscope.segment.brain.lesions.model import DEFAULT_SENSITIVITY, LesionProbabilities
from support.datasets import folder
from support.heads import head, lesion_scores, overlap
from tools import fit_lesions

CENTRES = {
    "Ljubljana": ("patient07", "patient19"),
    "MSLesSeg": ("P14",),
    "Bashiri Bawil": ("105465", "105755"),
    "ISBI 2015": ("training02", "training03", "training04"),
}
ALL_NEIGHBOURS = np.ones((3, 3, 3))
SMALLEST_CLICKED_MM3 = 10
FILLED_MARGIN_MM = 3


@cache
def people():
    return fit_lesions.read_people(folder("lesions"))


def millilitres(mask, scan):
    return float(np.count_nonzero(mask) * np.prod(scan.spacing) / 1000)


@cache
def models_without_own_centre():
    """For each person, the model that was fitted to the other centres."""
    examples = {name: fit_lesions.examples_of(*each) for name, each in people().items()}
    models = {}
    for names in CENTRES.values():
        model = fit_lesions.fit([each for name, each in examples.items() if name not in names])
        models |= dict.fromkeys(names, model)
    return models


def found_without_own_centre(name, scan):
    candidates = fit_lesions.Example.of(scan, np.zeros(scan.shape, bool)).candidates
    chances = LesionProbabilities(candidates, models_without_own_centre()[name])
    return candidates.flair.box.restore(chances.lesions(DEFAULT_SENSITIVITY)) > 0


def with_mean(rows):
    means = pd.DataFrame(rows).mean(numeric_only=True)
    return [*rows, {next(iter(rows[0])): "Mean", **means.to_dict()}]


@table(timed=False)
def accuracy():
    """Lesions of eight people with multiple sclerosis.

    The experts of each data set drew the reference. F1 counts 26-connected lesions, and any overlap
    is a hit. The weights were fitted to these scans. "Left out" refits them without the person's
    centre, but was used to choose the features, so it is optimistic too. The last column is a
    second rater's Dice.
    """
    rows = []
    for centre, names in CENTRES.items():
        for name in names:
            scan, truth = people()[name]
            found = segment.lesions(scan).labels > 0
            left_out = lesion_scores(found_without_own_centre(name, scan), truth)
            row = {
                "Scan": f"{centre}, {name}",
                "Drawn, mL": millilitres(truth, scan),
                "Found, mL": millilitres(found, scan),
                **lesion_scores(found, truth),
                "Dice, left out": left_out["Dice"],
                "F1, left out": left_out["F1"],
            }
            second = folder("lesions") / f"{name}_rater2.nii.gz"
            if second.exists():
                row["Second rater"] = overlap(labels_on(io.read(second), scan) > 0, truth)
            rows.append(row)
    yield from with_mean(rows)


@table(timed=False)
def sensitivity():
    """Lesions at other sensitivities, and in worse scans.

    Means over the same eight people. Similar degraded scans were part of the fit.
    """
    changes = {
        "5% more noise": fit_lesions.with_noise,
        "Slices of 4 mm or more": partial(
            fit_lesions.coarsened, voxel_mm=fit_lesions.THICK_SLICES_MM
        ),
        "Voxels of 1.7 mm or more": partial(fit_lesions.coarsened, voxel_mm=(2, 2, 2)),
    }
    rows = []
    for scan, truth in people().values():
        for value in 0.1, 0.3, 0.5, 0.7, 0.9:
            found = segment.lesions(scan, sensitivity=value).labels > 0
            rows.append({"Run": f"Sensitivity {value}", **lesion_scores(found, truth)})
        for title, change in changes.items():
            changed, its_truth = change(scan, truth)
            found = segment.lesions(changed).labels > 0
            rows.append({"Run": title, **lesion_scores(found, its_truth)})
    yield from pd.DataFrame(rows).groupby("Run", sort=False).mean().reset_index().to_dict("records")


def filled_in(scan, truth):
    """The scan with its lesions and their margins dimmed to the level of white matter."""
    example = fit_lesions.Example.of(scan, truth)
    flair = example.candidates.flair
    is_near = flair.distance_to(example.truth > 0) <= FILLED_MARGIN_MM
    excess = flair.box.restore(np.maximum(flair.brightness - 1, 0) * is_near)
    return scan.with_data(scan.data / (1 + excess))


@table(timed=False)
def healthy():
    """False lesions.

    No healthy FLAIR was available. These are the same eight scans, with the drawn lesions and a 3
    mm margin dimmed to the intensity of white matter.
    """
    rows = []
    for name, person in people().items():
        scan = filled_in(*person)
        found = segment.lesions(scan).labels
        left_out = found_without_own_centre(name, scan)
        rows.append(
            {
                "Scan": name,
                "Lesions": int(found.max()),
                "mL": millilitres(found, scan),
                "mL, centre left out": millilitres(left_out, scan),
            }
        )
    yield from with_mean(rows)


@table(timed=False)
def clicks():
    """A click on a missed lesion.

    Dice of `lesion_at` on the missed lesions of at least 10 cubic millimetres. It was tuned on such
    clicks.
    """
    random = np.random.default_rng(0)
    scores = {"Its middle": [], "Any of its voxels": []}
    for scan, truth in people().values():
        result = segment.lesions(scan)
        drawn, _ = ndimage.label(truth, ALL_NEIGHBOURS)
        for label, indices in ndimage.value_indices(drawn, ignore_value=0).items():
            voxels = np.transpose(indices)
            size_mm3 = len(voxels) * np.prod(scan.spacing)
            if size_mm3 < SMALLEST_CLICKED_MM3 or result.labels[indices].any():
                continue
            off_centre = np.linalg.norm((voxels - voxels.mean(axis=0)) * scan.spacing, axis=1)
            aims = voxels[off_centre.argmin()], random.choice(voxels)
            for dices, aim in zip(scores.values(), aims, strict=True):
                outlined = drawn[result.lesion_at(aim)]
                dices.append(2 * np.sum(outlined == label) / (len(outlined) + len(voxels)))
    for title, dices in scores.items():
        yield {"Click on": title, "Lesions": len(dices), "Mean Dice": float(np.mean(dices))}


def pairs_with_t1():
    for name in "patient19", "105755", "elderly/Subj01", "elderly/Subj04":
        yield [io.read(folder("lesions") / f"{name}_{each}.nii.gz") for each in ("FLAIR", "T1")]
    for name in "patient01_study1", "patient12_study2":
        yield [head(f"clinical/{name}_{each}") for each in ("FLAIR", "T1W")]


@table(timed=False)
def locations():
    """Lesion locations with and without a T1.

    Counts in six scans, which were used for tuning. No expert's locations were available, so this
    shows only agreement.
    """
    counts = Counter()
    for flair, t1 in pairs_with_t1():
        alone = segment.lesions(flair).table["location"]
        counts.update(zip(segment.lesions(flair, t1=t1).table["location"], alone, strict=True))
    names = sorted({name for pair in counts for name in pair})
    for with_t1 in names:
        yield {"With the T1": with_t1, **{f"{n}, alone": counts[with_t1, n] for n in names}}


@table(timed=True)
def speed():
    """Speed of `lesions`.

    Seconds, including the atlas fit. "Again" is a second run at another sensitivity.
    """

    def anew(method, scan):
        forget_fit()
        method(scan)

    for name in "patient19", "P14", "training02", "105755":
        scan, _ = people()[name]
        yield {
            "Scan": f"{name}, {' x '.join(map(str, scan.shape))}",
            "structures": seconds(partial(anew, segment.structures, scan)),
            "lesions": seconds(partial(anew, segment.lesions, scan)),
            "Again": seconds(partial(segment.lesions, scan, sensitivity=0.7)),
        }
