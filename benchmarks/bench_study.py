import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import tifffile
from scipy.stats import spearmanr

from benchmarks.harness import seconds, table
from napari_segscope import catalog, io, samples
from napari_segscope.core.kinds import Kind
from napari_segscope.study.batch import Batch
from napari_segscope.study.comparison import WITHOUT_REFERENCE, compare, each_method
from support import datasets

WITH_CLASSES = [method.name for method in catalog.METHODS if method.gives is Kind.CLASSES]


def _brainweb_cases():
    for noise, field in ((3, False), (9, False), (9, True)):
        image, labels = datasets.brainweb(noise, field)
        for k in (40, 50, 70, 98):
            yield image[:, :, k], labels[:, :, k], labels[:, :, k] > 0, 3


def _nuclei_cases():
    for image, labels in datasets.nuclei():
        yield image, labels > 0, None, 2


def _agreement(cases):
    correlations, losses = ({name: [] for name in WITHOUT_REFERENCE} for _ in range(2))
    for image, truth, mask, n_classes in cases:
        recipes = each_method(WITH_CLASSES, n_classes=n_classes)
        scored = compare(image, recipes, truth=truth, mask=mask)
        dice = {trial.title: trial.scores["dice"] for trial in scored if not trial.error}
        trials = [trial for trial in compare(image, recipes, mask=mask) if not trial.error]
        by_dice = np.array([dice[trial.title] for trial in trials])
        for name in WITHOUT_REFERENCE:
            sign = 1 if catalog.metric(name).higher_is_better else -1
            scores = [sign * trial.scores[name] for trial in trials]
            correlations[name].append(spearmanr(scores, by_dice).statistic)
            losses[name].append(by_dice.max() - by_dice[np.argmax(scores)])
    return correlations, losses


@table(timed=False)
def ranking():
    """Ranking methods without a reference.

    14 methods on 12 noisy BrainWeb slices and 20 images of nuclei. Agreement is the mean Spearman
    correlation with the ranking by Dice. Dice lost is how far the metric's winner is behind the
    best method. The default metric was chosen on these images.
    """
    results = {"BrainWeb": _agreement(_brainweb_cases()), "nuclei": _agreement(_nuclei_cases())}
    for name in WITHOUT_REFERENCE:
        row = {"Metric": f"`{name}`"}
        for data, (correlations, losses) in results.items():
            row[f"Agreement, {data}"] = float(np.nanmean(correlations[name]))
            row[f"Dice lost, {data}"] = float(np.mean(losses[name]))
        yield row


@table(timed=True)
def files():
    """A batch of ten times the files.

    `kmeans` on copies of the generated nuclei, with the table and the report. Memory is the traced
    peak.
    """
    image, first = samples.nuclei_phantom().image, None
    for count in (1, 20, 200):
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, "in")
            folder.mkdir()
            for n in range(count):
                tifffile.imwrite(folder / f"{n}.tif", np.roll(image, n))

            def run(folder=folder):
                Batch(io.Recipe("kmeans"), folder, mkdtemp(dir=folder.parent)).run()

            took = seconds(run, repeats=2, warm=False)
            tracemalloc.start()
            run()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        if count > 1:  # the first only compiles
            first = first or took
            yield {"Files": count, "Seconds": took, "Times": took / first, "Peak MB": peak / 1e6}
