"""Every method can be repeated and cancelled, and says why it refuses."""

import json

import numpy as np
import pytest

from napari_segscope import Cancelled, SegscopeError, catalog, set_threads, watching
from napari_segscope.core import declare
from tests.promises.methods import (
    FINDERS,
    GREY,
    MASK,
    SAME,
    cases,
    check_or_refuse,
    every_method,
    everywhere,
    run,
    usual,
)
from tests.scenes import agreement, scene

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


IMPOSSIBLE = {
    ("n_classes", 255): "distinct values",
    ("n_segments", 10_001): "pixels to divide",
    ("background", 10_001): "the classes are",
    ("stack_axis", 10_001): "only 2 axes",
    ("stack_axis", -10_000): "only 2 axes",
}
"""The only extreme settings that may be refused, with the cause that must be named."""


def extremes(schema):
    """The values at the edges of what a JSON Schema allows."""
    for option in schema.get("anyOf", [schema]):
        kind = option.get("type")
        if "enum" in option or kind == "boolean":
            yield from option.get("enum", [False, True])
        elif kind in ("integer", "number"):
            step, far = (1, 10_001) if kind == "integer" else (1e-9, 1e9)
            yield option.get("minimum", option.get("exclusiveMinimum", -far) + step)
            yield option.get("maximum", option.get("exclusiveMaximum", far + step) - step)


@every_method
def test_thread_count_changes_nothing(name):
    image, _ = scene((420, 640), noise=20)
    count = {"n_segments": 300} if "n_segments" in catalog.method(name).parameters else {}
    try:
        set_threads(1)
        alone = run(name, image, **count).labels
        set_threads(3)
        np.testing.assert_array_equal(run(name, image, **count).labels, alone)
    finally:
        set_threads(None)


@every_method
def test_extreme_settings_get_labels_or_a_reason(name, subtests):
    image, _ = scene((20, 24), noise=15)
    for key, parameter in catalog.method(name).parameters.items():
        for value in extremes(parameter.schema) if parameter.is_setting else ():
            with subtests.test(f"{key}={value}"):
                check_or_refuse(
                    name,
                    image,
                    everywhere(image.shape),
                    IMPOSSIBLE.get((key, value)),
                    **{key: value},
                )


@every_method
@cases(
    empty_mask=(GREY, {"mask": np.zeros_like(MASK)}, "mask is empty"),
    mask_shape=(GREY, {"mask": MASK.T}, "56 x 48"),
    all_nan=(np.full((9, 9), np.nan), {}, "NaN"),
    no_pixels=(np.zeros((0, 9)), {}, "0 x 9"),
    complex=(GREY * 1j, {}, "real numbers"),
    spacing_count=(GREY, {"spacing": (1, 1, 1)}, "spacing"),
    spacing_zero=(GREY, {"spacing": (1, 0)}, "spacing"),
    channel_axis=(GREY, {"channel_axis": 5}, "channel_axis"),
    too_large=(np.broadcast_to(GREY[:1, :1], (10**4,) * 3), {}, "memory"),
)
def test_bad_input_gets_a_sentence_naming_the_cause(name, case):
    image, options, cause = case
    with pytest.raises(SegscopeError, match=cause) as error:
        run(name, image, **options)
    assert "\n" not in str(error.value)


@every_method
def test_the_report_is_enough_to_repeat_the_run(name):
    method, report = catalog.method(name), json.loads(json.dumps(usual(name).report))
    assert (report["method"], report["version"]) == (name, declare.__version__)
    assert usual(name).kind is method.gives
    assert ("iterations" in report) == ("stopped" in report) == (name not in FINDERS)
    assert usual(name).summary.endswith(".")
    settings = {k for k, p in method.parameters.items() if not p.pixels} - {"levels"}
    assert set(report["parameters"]) == settings
    assert agreement(run(name, GREY, **report["parameters"]).labels, usual(name).labels) >= SAME
    assert all(parameter.description for parameter in method.parameters.values())


@every_method
def test_progress_is_reported_and_a_run_can_be_cancelled(name):
    expected, calls = usual(name).labels, []
    with watching(lambda *call: calls.append(call)):
        run(name, GREY)
    assert len({stage for stage, _ in calls}) >= 2
    assert all(0 <= fraction <= 1 for _, fraction in calls)
    for patience in (0, len(calls) // 2, len(calls) - 1):
        allowed = iter(range(patience))

        def stop(*_, allowed=allowed):
            if next(allowed, None) is None:
                raise Cancelled

        with pytest.raises(Cancelled), watching(stop):
            run(name, GREY)
    np.testing.assert_array_equal(run(name, GREY).labels, expected)


@every_method
def test_a_results_table_can_follow_corrections(name):
    result = run(name, GREY, mask=MASK)
    labels = result.labels.astype(np.int32)
    labels[:3], labels[20:24, 30:40] = 1, 700
    assert not MASK[:3].all()
    table = result.table_of(labels).query("label > 0 and count > 0")
    assert list(table) == list(result.table)
    assert table["label"].tolist() == np.unique(labels[labels > 0]).tolist()
    assert table["count"].tolist() == [(labels == each).sum() for each in table["label"]]
    means = [GREY[labels == each].mean() for each in table["label"]]
    np.testing.assert_allclose(table["mean"], means, rtol=1e-4)
