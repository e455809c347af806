"""Every public function documents its parameters and its result, and `help()` can be read."""

import inspect
import pydoc
from importlib import import_module

import docstring_parser
import pytest

PACKAGES = "annotation geometry io measure metrics refine samples segment superpixels".split()  # noqa: SIM905


def public_functions():
    for name in ("", *PACKAGES):
        package = import_module(f"napari_segscope.{name}".rstrip("."))
        members = (getattr(package, each) for each in package.__all__)
        yield from filter(inspect.isfunction, members)
    comparison = import_module("napari_segscope.study.comparison")
    yield from (
        comparison.compare,
        comparison.each_method,
        comparison.ranking_table,
        comparison.sweep,
    )


@pytest.mark.parametrize("function", list(public_functions()), ids=lambda each: each.__name__)
def test_a_public_function_is_documented(function):
    docs = docstring_parser.parse(function.__doc__, docstring_parser.Style.NUMPYDOC)
    described = {
        n.strip("* ") for each in docs.params if each.description for n in each.arg_name.split(",")
    }
    signature = inspect.signature(inspect.unwrap(function))
    assert described == set(signature.parameters)
    if signature.return_annotation not in (None, "None") and "Iterator[None]" not in str(signature):
        assert docs.returns.description
    heading = pydoc.render_doc(function, renderer=pydoc.plaintext).splitlines()[2]
    assert len(heading) < 350
