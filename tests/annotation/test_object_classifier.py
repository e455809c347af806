"""Classes of objects from a few examples."""

import numpy as np
import pytest

from napari_segscope import annotation
from napari_segscope.core.errors import SegscopeError
from tests.sections import section


def examples(**groups):
    return {label: name for name, labels in groups.items() for label in labels[:3]}


@pytest.mark.parametrize("seed", range(4))
def test_three_clicks_a_class_find_whether_size_or_stain_is_meant(seed):
    made = section(seed)
    by_size = annotation.classify_objects(
        made.labels, made.image, examples(large=made.large, small=made.small)
    )
    assert by_size.index.tolist() == list(made.dab)
    assert (by_size.index.isin(made.large) == (by_size == "large")).mean() > 0.9
    brown = [label for label, dab in made.dab.items() if dab >= 0.5]
    blue = [label for label, dab in made.dab.items() if dab <= 0.1]
    # Examples that also differed in size would leave open which is meant.
    clicks = {
        name: [min({*labels} & {*made.large}), min({*labels} & {*made.small}), labels[-1]]
        for name, labels in (("b", brown), ("h", blue))
    }
    by_stain = annotation.classify_objects(made.labels, made.image, examples(**clicks))
    assert (by_stain[brown] == "b").mean() > 0.85
    assert (by_stain[blue] == "h").mean() > 0.85


def test_three_classes_in_a_volume_with_channels_at_any_gain():
    rng = np.random.default_rng(0)
    labels = np.kron(np.arange(1, 49).reshape(3, 4, 4) * 10**6, np.ones((2, 3, 3), int))
    kinds = (labels // 10**6) % 3
    image = rng.normal(10, 1, (3, *labels.shape)) + 5 * (kinds == np.arange(3)[:, None, None, None])
    given = {number * 10**6: f"kind {number % 3}" for number in range(1, 10)}
    found = annotation.classify_objects(labels, image, given)
    assert (found == [f"kind {label // 10**6 % 3}" for label in found.index]).mean() > 0.95
    assert found.equals(annotation.classify_objects(labels, image * 1e-4, given))


def test_examples_keep_their_class_although_nothing_tells_them_apart():
    found = annotation.classify_objects([[1, 2, 3]], [[5, 5, 5]], {1: "a", 2: "b"})
    assert found[[1, 2]].tolist() == ["a", "b"]
    assert annotation.classify_objects([[1, 2]], [[1, 9]], {1: "a"}).tolist() == ["a", "a"]


@pytest.mark.parametrize(
    ("given", "cause"), [({}, "no examples"), ({9: "a"}, "9 is not"), ({1: 2}, "name of its class")]
)
def test_bad_examples_are_refused(given, cause):
    with pytest.raises(SegscopeError, match=cause):
        annotation.classify_objects([[1, 2]], [[1, 9]], given)
