"""The rehearsals reach the kernels that the main jobs need."""

import subprocess
import sys

import pytest

from napari_segscope import catalog
from napari_segscope.warm_up import rehearsals, scenes

JOBS_AFTER_THE_REHEARSALS = """
import gc
import numpy as np
from numba.core.dispatcher import Dispatcher
from napari_segscope import annotation, measure, metrics, refine, samples, segment
from napari_segscope.warm_up.rehearsals import MAIN_JOBS, SCENES, rehearse

def loaded():
    kernels = (each for each in gc.get_objects() if type(each).__name__ == "CPUDispatcher")
    ours = (each for each in kernels if "segscope" in each.py_func.__module__)
    return {f"{each.py_func.__name__}{types}" for each in ours for types in each.signatures}

for name in MAIN_JOBS:
    for scene in SCENES:
        rehearse(name, scene)
before = loaded()

head = samples.head_phantom(3, seed=1).scan
head = head.with_data(np.asfortranarray(head.data.astype(np.int16)))
segment.tissue(head).table, segment.structures(head).table
segment.lesions(samples.lesion_phantom(3).scan).table
nuclei = samples.nuclei_phantom()
strokes = np.zeros(nuclei.truth.shape, np.uint16)
strokes[::40] = 1 + (nuclei.truth[::40] > 0)
for image in (nuclei.image, nuclei.image.T / 7, np.dstack([nuclei.image // 8] * 3).astype("u1")):
    found = segment.objects(image)
    found.table, measure.regions(found.labels, image), annotation.object_doubts(found, image)
    metrics.evaluate(refine.smooth(found.labels), nuclei.truth)
    segment.classify(image, segment.train_classifier(image, strokes)).table
print(len(before), *sorted(loaded() - before), sep="\\n")
"""


def test_the_main_jobs_need_no_kernel_that_was_not_rehearsed():
    command = [sys.executable, "-c", JOBS_AFTER_THE_REHEARSALS]
    n_rehearsed, *further = subprocess.check_output(command, text=True).splitlines()
    assert int(n_rehearsed) > 20
    assert further == []


@pytest.mark.parametrize("entry", catalog.ENTRIES, ids=lambda entry: entry.name)
def test_each_rehearsal_gets_through_on_some_scene(entry):
    """A rehearsal hides its errors, so one that is out of date would go unnoticed."""
    for work in rehearsals._work_of(entry):
        errors = []
        for scene in rehearsals.SCENES:
            try:
                work(getattr(scenes, scene)())
                break
            except ValueError as error:
                errors.append(error)
        assert len(errors) < len(rehearsals.SCENES), errors
