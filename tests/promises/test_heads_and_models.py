"""The same promises for the methods that need more than any image: spots, a head or a model."""

import json
from functools import cache
from itertools import count

import numpy as np
import pytest

from napari_segscope import (
    Cancelled,
    SegscopeError,
    catalog,
    samples,
    segment,
    set_threads,
    watching,
)
from napari_segscope.core import declare
from napari_segscope.geometry import Scan
from tests.channels import field
from tests.promises.methods import GREY, SAME, cases, strokes
from tests.scenes import agreement

NAMES = [method.name for method in catalog.LABELLING if method not in catalog.METHODS]
pytestmark = [
    pytest.mark.parametrize("name", NAMES),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


@cache
def subject(name):
    """A uint8 scan that suits the method, and what else it needs."""
    if catalog.method(name) in catalog.HEAD_METHODS:
        phantom = samples.lesion_phantom if name == "lesions" else samples.head_phantom
        scan = phantom(4).scan
        return scan.with_data((scan.data * (255 / scan.data.max())).astype(np.uint8)), {}
    if name == "spots":
        image = field()[2]
        return Scan.placed((image * (255 / image.max())).astype(np.uint8), np.eye(4), 2), {}
    model = segment.train_classifier(GREY, strokes({1: 1, 2: 2, 3: 3}))
    return Scan.placed(GREY, np.eye(4), 2), {"model": model}


def run(name, change=np.copy, **options):
    scan, needs = subject(name)
    return catalog.method(name).function(scan.with_data(change(scan.data)), **needs | options)


usual = cache(run)


@cases(
    float64=lambda image: image / 255,
    big_endian=lambda image: image.astype(">u2") * 257,
    fortran=np.asfortranarray,
    read_only=lambda image: np.broadcast_to(image.astype(np.float32), image.shape),
    tiny=lambda image: image * 1e-9,
    huge=lambda image: image * 1e12,
)
def test_storage_and_gain_change_nothing(name, case):
    assert agreement(run(name, case).labels, usual(name).labels) >= SAME


def test_hot_pixels_do_not_spoil_it(name):
    def hot(image):
        image = image.astype(np.float32)
        image.flat[image.size // 7 :: image.size // 3] = 6e4, 1e9, 3e4
        return image

    assert agreement(run(name, hot).labels, usual(name).labels) >= 0.99


def test_nan_and_infinity_get_no_label_and_the_input_stays(name):
    image = subject(name)[0].data.astype(np.float32)
    holes = np.flatnonzero(usual(name).labels)[::401]
    image.flat[holes] = np.resize([np.nan, np.inf, -np.inf], len(holes))
    before = image.copy()
    labels = run(name, lambda _: image).labels
    assert not labels.flat[holes].any()
    assert agreement(labels, usual(name).labels) >= 0.98
    np.testing.assert_array_equal(image, before)


def test_thread_count_changes_nothing(name):
    try:
        for threads in (1, 3):
            set_threads(threads)
            np.testing.assert_array_equal(run(name).labels, usual(name).labels)
    finally:
        set_threads(None)


def test_the_report_is_plain_and_the_table_can_follow_corrections(name):
    method, result = catalog.method(name), usual(name)
    report = json.loads(json.dumps(result.report, allow_nan=False))
    assert (report["method"], report["version"]) == (name, declare.__version__)
    assert set(report["parameters"]) == {k for k, p in method.parameters.items() if not p.pixels}
    assert result.kind is method.gives
    assert result.summary.endswith(".")
    labels = result.labels.astype(np.int32)
    labels[:3], labels[20:24] = 1, 700
    table = result.table_of(labels).query("label > 0 and count > 0")
    assert list(table) == list(result.table)
    assert table["label"].tolist() == np.unique(labels[labels > 0]).tolist()
    assert table["count"].tolist() == [(labels == each).sum() for each in table["label"]]
    means = [subject(name)[0].data[labels == each].mean() for each in table["label"]]
    np.testing.assert_allclose(table["mean"], means, rtol=1e-4)


def test_progress_is_reported_and_a_run_can_be_cancelled(name):
    expected, calls = usual(name).labels, []
    with watching(lambda *call: calls.append(call)):
        np.testing.assert_array_equal(run(name).labels, expected)
    assert all(0 <= fraction <= 1 for _, fraction in calls)
    for patience in (0, len(calls) // 2, len(calls) - 1):

        def stop(*_, made=count(), patience=patience):  # noqa: B008
            if next(made) >= patience:
                raise Cancelled

        with pytest.raises(Cancelled), watching(stop):
            run(name)


@cases(
    all_nan=(lambda image: image * np.nan, {}, "NaN"),
    no_pixels=(lambda image: image[:0], {}, "0 x "),
    complex=(lambda image: image * 1j, {}, "real numbers"),
    spacing=(np.copy, {"spacing": (1, 0, 1)}, "spacing"),
    channel_axis=(np.copy, {"channel_axis": 5}, "channel_axis"),
    too_large=(lambda image: np.broadcast_to(np.uint8(1), (10**6,) * image.ndim), {}, "memory"),
)
def test_bad_input_gets_a_sentence_naming_the_cause(name, case):
    change, options, cause = case
    with pytest.raises(SegscopeError, match=cause) as error:
        run(name, change, **options)
    assert "\n" not in str(error.value)
