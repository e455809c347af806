"""The parameter types that all methods share, and the marks that tell a form how to show them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le
from numpy.typing import ArrayLike, NDArray
from pydantic import PositiveFloat, PositiveInt
from typing_extensions import Doc

Array = NDArray[Any]


@dataclass(frozen=True)
class Pixels:
    """Marks an array parameter: a layer in a widget, a file on the command line."""

    layer: Literal["image", "labels", "any"]
    several: bool = False
    """Whether a list of such arrays is accepted too."""
    placed: bool = False
    """Whether a `Scan` is passed on unchanged, on its own grid."""


@dataclass(frozen=True)
class Geometry:
    """Marks a parameter that a `Scan` supplies, so that no form asks for it."""


@dataclass(frozen=True)
class OfOneImage(Geometry):
    """Marks a value that suits only one image, and so appears in no form, command or recipe."""


@dataclass(frozen=True)
class Pyramid(OfOneImage):
    """Marks the coarser levels of the image, which no report repeats."""


@dataclass(frozen=True)
class Basic:
    """Marks one of the two or three parameters that a new user sees outside "Advanced"."""


@dataclass(frozen=True)
class Length:
    """Marks a setting in the units of the spacing. A form shows it in the layer's units."""


@dataclass(frozen=True)
class PowerOfLength(Length):
    """Marks a setting such as an area, which a form converts by a power of the unit's factor."""

    power: Callable[[Mapping[str, Any], int], int]
    """Returns the exponent, given all the settings and the number of spatial axes."""


SIZE = PowerOfLength(lambda _, n_axes: n_axes)
"""Marks a setting that is an area in 2D and a volume in 3D."""


@dataclass(frozen=True)
class Stored:
    """Marks a setting that is kept in a file of its own, such as a model.

    Its value knows the `path` that it was read from, if any. A recipe names that file, and a report
    holds the digest.
    """

    suffix: str
    load: Callable[[Any], Any]
    """Returns the value, given either the value or the path of its file."""
    to_bytes: Callable[[Any], bytes]
    digest: Callable[[Any], str]


Image = Annotated[
    ArrayLike,
    Pixels("image"),
    Basic(),
    Doc("The image, 2D or 3D. A list of scans is taken as channels."),
]
Labels = Annotated[ArrayLike, Pixels("labels"), Basic(), Doc("The segmentation.")]
Mask = Annotated[
    ArrayLike | None,
    Pixels("labels"),
    Basic(),
    Doc("Only pixels where this is not zero take part. By default all of them do."),
]
Scribbles = Annotated[
    ArrayLike | None,
    Pixels("labels"),
    Doc("Painted examples of some or all classes, 0 elsewhere. The result uses their ids."),
]

_SpacingValue = tuple[PositiveFloat, ...] | None
Spacing = Annotated[_SpacingValue, Geometry(), Doc("The size of a pixel along each axis.")]
SpacingInMm = Annotated[
    _SpacingValue, Geometry(), Doc("The size of a pixel along each axis, in millimetres.")
]
Affine = Annotated[
    tuple[tuple[float, ...], ...] | None,
    Geometry(),
    Doc(
        "4 x 4, from a voxel's index to the patient's right, anterior and superior in millimetres."
    ),
]
ChannelAxis = Annotated[
    int | Literal["auto"] | None,
    Geometry(),
    Doc(
        'The axis that holds the channels, or None. With "auto", a last axis of length 3 or 4 is '
        "RGB or RGBA, and alpha is ignored."
    ),
]
ChannelNames = Annotated[tuple[str, ...] | None, Geometry(), Doc("The name of each channel.")]
Levels = Annotated[
    Any, Pyramid(), Doc("The coarser copies of a slide, from the finest on, as in `Scan.levels`.")
]
StackAxis = Annotated[
    int | None,
    Doc(
        "Treat the image as separate slices or frames along this axis. The classes are still "
        "fitted once, on all of them. The first axis of a 4D image is always treated so."
    ),
]

ClassCount = Annotated[int, Ge(2), Le(255), Basic(), Doc("How many classes to find.")]
Background = Annotated[
    Literal["darkest", "brightest", "largest"] | PositiveInt | None,
    Doc("The class that comes out as 0: the darkest, brightest or largest, or one by its label."),
]
MaxIterations = Annotated[int, Ge(1), Doc("Stop after this many passes at the latest.")]
Tolerance = Annotated[float, Ge(0), Doc("Stop once a pass changes the fit by less than this.")]
Fuzziness = Annotated[
    float, Gt(1), Doc("How softly pixels are shared between classes; near 1 is all or nothing.")
]
