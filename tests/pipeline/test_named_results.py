import numpy as np
import pytest

from napari_segscope import SegscopeError, io, segment
from napari_segscope.io.recipes import recipe_text
from tests.channels import NAMES, field

IMAGE = io.Scan.picture(field(), (1.0, 1.0), channel_axis=0, channel_names=NAMES)
FOUND = io.Step("objects", channel="DAPI")
GROWN = io.Step("grow_cells", channel="actin")
SPOTS = io.Step("spots", channel="FISH", uses={"mask": "nuclei"}, name="foci", aside=True)


def test_each_result_is_what_the_functions_give():
    result = io.Recipe([FOUND, GROWN, SPOTS]).run(IMAGE)
    nuclei = segment.objects(field()[0])
    np.testing.assert_array_equal(result.labels, segment.grow_cells(nuclei, field()[1]).labels)
    assert list(result.kept) == ["nuclei", "foci"]
    np.testing.assert_array_equal(result.kept["nuclei"].labels, nuclei.labels)
    np.testing.assert_array_equal(
        result.kept["foci"].labels, segment.spots(field()[2], mask=nuclei).labels
    )


def test_a_tool_carries_on_the_name_of_what_it_takes():
    wider = io.Step("expand", {"distance": 2}, uses={"labels": "foci"}, aside=True)
    plain = io.Recipe([FOUND, GROWN, SPOTS]).run(IMAGE)
    recipe = io.Recipe([FOUND, GROWN, SPOTS, wider, io.Step("clear_border")])
    assert (recipe.names.current, recipe.names.kept, recipe.method) == (
        "cells",
        ["nuclei", "foci"],
        "objects",
    )
    widened = recipe.run(IMAGE).kept["foci"].labels
    assert np.count_nonzero(widened) > np.count_nonzero(plain.kept["foci"].labels)


def test_names_survive_a_file_and_python(tmp_path):
    recipe = io.Recipe([FOUND, GROWN, SPOTS])
    io.write_recipe(tmp_path / "a.toml", recipe)
    text = (tmp_path / "a.toml").read_text()
    assert text.startswith("format = 3")
    assert recipe_text(io.read_recipe(tmp_path / "a.toml")) == text
    assert eval(SPOTS.python()) == SPOTS


def test_a_recipe_without_names_keeps_the_text_that_batches_know():
    assert recipe_text(io.Recipe([FOUND, GROWN])).startswith("format = 2\n")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"name": "../up"}, "cannot be the name"),
        ({"name": "kept"}, "cannot be the name"),
        ({"uses": {"mask": "cells"}}, "No step before objects is named 'cells'"),
        ({"uses": {"image": "nuclei"}}, "not an input of objects for labels"),
        ({"uses": "nuclei"}, "should be a table"),
        ({"aside": True}, "a name of its own"),
    ],
)
def test_a_faulty_name_is_refused_before_the_run(fields, complaint):
    with pytest.raises(SegscopeError, match=complaint):
        io.Recipe([io.Step("nuclei"), io.Step("objects", **fields)])
