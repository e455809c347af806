"""`segscope segment METHOD`: a command for each catalog method, made from its parameters."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from napari_segscope import catalog, io
from napari_segscope.cli import batch
from napari_segscope.cli.options import option_for, with_signature
from napari_segscope.core.errors import SegscopeError
from napari_segscope.pipeline.dab_scoring import with_dab_scoring
from napari_segscope.study.batch.pairing import PARTNER_ROLES

NonZero = Annotated[
    bool, Parameter(negative=(), help="Take the image's non-zero pixels as the mask.")
]
DabThreshold = Annotated[
    float | None,
    Parameter(help="Call objects positive above this optical density of DAB; 0.25 suits Ki-67."),
]

# These methods find nuclei in tissue sections, and so have the option --dab-threshold.
_DAB_METHODS = ("nuclei", "objects")


def _command(method: catalog.Method) -> Callable[..., int]:
    """Make a method's command, from the options of `segscope run` and the method's parameters."""
    # The first parameter of `run` is the recipe, which this command makes by itself.
    run_options = list(inspect.signature(batch.run).parameters.values())[1:]
    # Only some methods take a file from another scan, such as a T1.
    unused_roles = PARTNER_ROLES.keys() - method.parameters.keys()
    shared = [each for each in run_options if each.name not in unused_roles]
    own = [
        parameter
        for name, parameter in method.parameters.items()
        if not parameter.geometry and name not in ("image", "mask", *PARTNER_ROLES)
    ]

    def command(files: list[Path], /, *, out: Path, non_zero: bool = False, **given: Any) -> int:
        settings = {
            each.name: given[each.name] for each in own if each.is_setting and each.name in given
        }
        roles = ["mask", "truth", *PARTNER_ROLES, *(each.name for each in own if each.pixels)]
        recipe = io.Recipe(method.name, settings, non_zero, given.get("use_channel"))
        return batch.run_batch(
            io.Recipe(with_dab_scoring(recipe.steps, given.get("dab_threshold"))),
            files,
            out,
            {role: given.get(role) for role in roles},
            given.get("channel"),
            given.get("match", False),
            given.get("scheduler"),
            given.get("keep_names", False),
            given.get("bids", False),
            given.get("join_channels"),
        )

    flag = inspect.Parameter("non_zero", shared[-1].kind, default=False, annotation=NonZero)
    options = [*shared, flag, *map(option_for, own)]
    if method.name in _DAB_METHODS:
        options.append(flag.replace(name="dab_threshold", default=None, annotation=DabThreshold))
    return with_signature(command, options, method.summary)


def __getattr__(name: str) -> Callable[..., int]:
    """Make a command when it is asked for, since reading its parameters imports its method."""
    try:
        return _command(catalog.method(name))
    except SegscopeError:
        raise AttributeError(name) from None
