"""The scenes that every method is tried on, and what a well-formed result is."""

import json
from functools import cache

import numpy as np
import pytest

from napari_segscope import SegscopeError, catalog
from napari_segscope.core.kinds import Kind
from tests.scenes import COLOURS, agreement, ragged_mask, scene

NAMES = [method.name for method in catalog.METHODS]
CLASSED = [m.name for m in catalog.METHODS if m.gives is Kind.CLASSES]
FINDERS = "nuclei", "objects", "cells"
"""They leave a background, and do not iterate."""
every_method = pytest.mark.parametrize("name", NAMES)
with_classes = pytest.mark.parametrize("name", CLASSED)

GREY, TRUTH = scene()
COLOUR, _ = scene(palette=COLOURS)
VOLUME, VOLUME_TRUTH = scene((10, 24, 28))
MASK = ragged_mask(GREY.shape)
SAME = 0.999


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


def with_count(name, options):
    counts = {"n_classes": 3, "n_segments": 12}
    return {k: n for k, n in counts.items() if k in catalog.method(name).parameters} | options


def run(name, image, **options):
    return catalog.method(name).function(image, **with_count(name, options))


@cache
def usual(name, colour=False):
    return run(name, COLOUR if colour else GREY)


def check(name, result, inside):
    """Labels, table and memberships are well formed, and agree with one another."""
    labels, table = result.labels, result.table
    assert labels.shape == inside.shape
    assert labels.dtype.kind in "iu"
    assert not labels[~inside].any()
    counts = table.groupby("label")["count"].sum()
    found = dict(zip(*np.unique(labels[labels > 0], return_counts=True), strict=True))
    assert counts[(counts > 0) & (counts.index > 0)].to_dict() == found
    if name not in FINDERS and 0 not in getattr(result, "classes", ()):
        assert labels[inside].all()
    if name in CLASSED:
        memberships = result.memberships
        assert set(found) <= set(result.classes)
        assert memberships.shape == (len(result.classes), *inside.shape)
        assert memberships.dtype == np.float32
        assert memberships.min() >= 0
        np.testing.assert_allclose(memberships.sum(axis=0), inside, atol=1e-3)
    json.dumps(result.report, allow_nan=False)


def check_or_refuse(name, image, inside, because=None, **options):
    """Well-formed labels or, only where a cause is expected, an error that names it."""
    if because is None:
        check(name, run(name, image, **options), inside)
    else:
        with pytest.raises(SegscopeError, match=because):
            run(name, image, **options)


def everywhere(shape):
    return np.ones(shape, bool)


def accuracy(name, labels, truth):
    if name in CLASSED:
        return agreement(labels, truth)
    if name == "objects":
        return min(np.mean(labels[truth == 3] > 0), np.mean(labels[truth == 1] == 0))
    return sum(np.bincount(truth[labels == k]).max() for k in np.unique(labels)) / truth.size


def strokes(ids):
    """Scribbles that paint each given class of the scene with its id."""
    places = {1: np.s_[3:5, 22:50], 2: np.s_[10:38, 6:8], 3: np.s_[18:30, 37:39]}
    scribbles = np.zeros(TRUTH.shape, np.int32)
    for true_class, painted_id in ids.items():
        scribbles[places[true_class]] = painted_id
    return scribbles
