"""The one table of operations and panels.

Widgets, commands, the manifest and the reference are made from these rows and from the functions
they name. Reading the table imports none of those functions, and so neither numba nor Qt.
"""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LABEL_KINDS, Kind

if TYPE_CHECKING:
    from napari_segscope.core.signature import Parameter


class Takes(Enum):
    """What an operation's first parameter gets, in a recipe."""

    IMAGE = auto()
    """The image, with all its channels."""
    BRIGHTNESS = auto()
    """The image, of which it sees one channel, or the luminance of colours."""
    LABELS = auto()
    """The labels so far."""
    FURTHER_IMAGES = auto()
    """Each further channel in turn, with the first as `like`."""
    FURTHER_ARRAYS = auto()
    """The same, and each mask, reference or the like."""


@dataclass(frozen=True)
class Entry:
    """Anything with a dock widget."""

    name: str
    title: str
    group: str
    """The submenu it is listed in."""
    widget: str
    """Its class under `napari_segscope.widgets`, as "module:Class"."""


@dataclass(frozen=True)
class Panel(Entry):
    """A widget that stands for no one function."""

    summary: str
    stands_alone: bool = False
    """Whether it is used beside every step, and so keeps a dock of its own."""


@dataclass(frozen=True)
class Function(Entry):
    """A public function, with the widget that does its work."""

    package: str

    @property
    def function(self) -> Callable[..., Any]:
        """The public function."""
        found: Callable[..., Any] = getattr(
            import_module(f"napari_segscope.{self.package}"), self.name
        )
        return found

    @property
    def parameters(self) -> Mapping[str, "Parameter"]:
        """The function's parameters, with their bounds and descriptions."""
        from napari_segscope.core.signature import parameters_of

        return parameters_of(self.function)

    @property
    def summary(self) -> str:
        """The first line of the function's docs."""
        return (self.function.__doc__ or "").strip().partition("\n")[0]


@dataclass(frozen=True)
class Operation(Function):
    """A declared function, from which its widget, command and recipe step are made."""

    takes: Takes
    gives: Kind | None
    """None for what is of the kind that it took."""
    has_model: bool = False
    """Whether it fits a model, which can then label any part of the image, or another image."""

    @property
    def result_type(self) -> Any:
        """The class of what the function returns."""
        return get_type_hints(self.function)["return"]

    @property
    def gives_labels(self) -> bool:
        """Whether what it gives is labels, whatever it is given."""
        return self.gives in LABEL_KINDS or (self.takes is Takes.LABELS and self.gives is None)

    @property
    def sees_the_image(self) -> bool:
        """Whether a recipe hands it the image, or the channel of it that the step names."""
        is_further = self.takes in (Takes.FURTHER_IMAGES, Takes.FURTHER_ARRAYS)
        return not is_further and "image" in self.parameters

    @property
    def first(self) -> str:
        """The name of the parameter that gets what it `takes`."""
        return next(iter(self.parameters))

    def check_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Settings from a file or a form as their declared types, or an error naming the fault."""
        known = {name: each for name, each in self.parameters.items() if each.is_setting}
        kind = f"a setting of {self.name}"
        return {name: lookup(known, name, kind).check(value) for name, value in settings.items()}


@dataclass(frozen=True)
class Method(Operation):
    """Takes an image; returns labels, a table and a report."""

    widget: str = "methods.method:MethodWidget"
    package: str = "segment"
    takes: Takes = Takes.IMAGE
    gives: Kind = Kind.CLASSES
    has_model: bool = True
    blockwise: bool = False
    """Whether it can run on an image larger than memory."""


@dataclass(frozen=True)
class Metric(Operation):
    """Takes labels; returns a score, or one for each class."""

    widget: str = "methods.metric:MetricWidget"
    package: str = "metrics"
    takes: Takes = Takes.LABELS
    gives: Kind = Kind.TABLE
    bounds: tuple[float, float] = (0, 1)
    higher_is_better: bool = True


def _superpixels(name: str, title: str) -> Method:
    return Method(
        name,
        title,
        "Superpixels",
        "methods.superpixels:SuperpixelWidget",
        "superpixels",
        gives=Kind.SUPERPIXELS,
        has_model=False,
    )


def _fuzzy(name: str, title: str, takes: Takes = Takes.IMAGE) -> Method:
    return Method(
        name, title, "Fuzzy c-means", "methods.fuzzy:FuzzyWidget", takes=takes, blockwise=True
    )


def _regions(name: str, title: str) -> Method:
    return Method(name, title, "Regions", "methods.regions:RegionWidget")


def _tool(name: str, title: str, package: str, takes: Takes, gives: Kind | None) -> Operation:
    return Operation(
        name, title, "Prepare and refine", "methods.tool:ToolWidget", package, takes, gives
    )


def _refinement(name: str, title: str, gives: Kind | None = None) -> Operation:
    return _tool(name, title, "refine", Takes.LABELS, gives)


def _error(name: str, title: str, group: str, worst: float = math.inf) -> Metric:
    return Metric(name, title, group, bounds=(0, worst), higher_is_better=False)


METHODS = (
    Method("tissue", "Brain tissue", "Tissue and objects", blockwise=True),
    Method(
        "objects",
        "Find objects",
        "Tissue and objects",
        takes=Takes.BRIGHTNESS,
        gives=Kind.OBJECTS,
        has_model=False,
    ),
    Method(
        "cells",
        "Find cells from walls",
        "Tissue and objects",
        takes=Takes.BRIGHTNESS,
        gives=Kind.OBJECTS,
        has_model=False,
    ),
    Method(
        "threshold", "Threshold", "Thresholds and mixtures", takes=Takes.BRIGHTNESS, blockwise=True
    ),
    Method("kmeans", "K-means", "Thresholds and mixtures", blockwise=True),
    Method("gaussian_mixture", "Gaussian mixture", "Thresholds and mixtures", blockwise=True),
    Method("student_t_mixture", "Student t mixture", "Thresholds and mixtures", blockwise=True),
    Method("dirichlet_mixture", "Dirichlet mixture", "Thresholds and mixtures", blockwise=True),
    _fuzzy("fcm", "Fuzzy c-means"),
    _fuzzy("fgfcm", "Filtered FCM", Takes.BRIGHTNESS),
    _fuzzy("csi_fcm", "Size-insensitive FCM"),
    _fuzzy("siib_fcm", "Integrity-based FCM"),
    _fuzzy("fast_fcm", "Fast FCM", Takes.BRIGHTNESS),
    _regions("hmrf_fcm", "HMRF FCM"),
    _regions("local_fcm", "Local FCM"),
    _regions("region_fcm", "Region FCM"),
    _superpixels("slic", "SLIC"),
    _superpixels("slico", "SLICO"),
    _superpixels("lsc", "Linear spectral clustering"),
    _superpixels("adaptive_slic", "Adaptive SLIC"),
    _superpixels("mean_shift", "Mean shift"),
)

CLASSIFY = Method("classify", "Label with a model", "Tissue and objects", blockwise=True)

TRAIN = Function(
    "train_classifier", "Teach a classifier", CLASSIFY.group, "annotate:AnnotateWidget", "segment"
)
"""It takes several images with their strokes, so it is no step of a recipe."""

HEAD_METHODS = (
    Method("brain_mask", "Brain mask", "Tissue and objects", gives=Kind.MASK),
    Method("structures", "Brain structures", "Tissue and objects"),
)

LABELLING = (*METHODS, *HEAD_METHODS, CLASSIFY)
"""The methods, which need only an image, and those that need a head scan or a taught model."""

METRICS = (
    Metric("dice", "Dice", "Overlap"),
    Metric("jaccard", "Jaccard", "Overlap"),
    Metric("precision", "Precision", "Overlap"),
    Metric("recall", "Recall", "Overlap"),
    Metric("f_value", "F-value", "Overlap"),
    Metric("g_mean", "G-mean", "Overlap"),
    Metric("accuracy", "Accuracy", "Overlap"),
    _error("misclassification_error", "Misclassification error", "Overlap", 1),
    Metric("object_f1", "Object F1", "Overlap"),
    Metric("panoptic_quality", "Panoptic quality", "Overlap"),
    _error("hausdorff", "Hausdorff distance", "Boundaries"),
    _error("average_surface_distance", "Average surface distance", "Boundaries"),
    Metric("surface_dice", "Surface Dice", "Boundaries"),
    _error("boundary_displacement_error", "Boundary displacement error", "Boundaries"),
    Metric("boundary_recall", "Boundary recall", "Boundaries"),
    Metric("rand_index", "Rand index", "Partitions"),
    _error("variation_of_information", "Variation of information", "Partitions"),
    _error("global_consistency_error", "Global consistency error", "Partitions", 1),
    Metric("covering", "Covering", "Partitions"),
    _error("undersegmentation_error", "Undersegmentation error", "Partitions", 1),
    Metric("achievable_accuracy", "Achievable accuracy", "Partitions"),
    _error("nonuniformity", "Non-uniformity", "From the image", 1),
    _error("liu_yang_f", "Liu-Yang F", "From the image"),
    _error("borsotti_q", "Borsotti Q", "From the image"),
    _error("region_entropy", "Region entropy", "From the image"),
    Metric("ssim", "Structural similarity", "From the image", bounds=(-1, 1)),
    Metric("snr", "Signal-to-noise ratio", "From the image", bounds=(-math.inf, math.inf)),
)

PANELS = (
    Panel("start", "Start", "Segment", "start:StartWidget", "The next step, and every tool.", True),
    Panel("annotate", "Annotate", "Segment", "annotate:AnnotateWidget", "Draw and correct labels."),
    Panel("refine", "Refine", "Segment", "panels.refine:RefineWidget", "Clean labels up."),
    Panel(
        "compare",
        "Compare methods",
        "Segment",
        "panels.compare:CompareWidget",
        "Try several methods or settings on one image, and see which does best.",
    ),
    Panel("batch", "Batch", "Segment", "panels.batch:BatchWidget", "Run a method on a folder."),
    Panel(
        "review",
        "Review",
        "Segment",
        "review:ReviewWidget",
        "Correct, accept and export a folder's labels, one by one.",
    ),
    Panel(
        "measure",
        "Measure",
        "Measure",
        "panels.measure:MeasureWidget",
        "The size, shape and intensity of each label.",
    ),
    Panel(
        "pixel_size",
        "Pixel size",
        "Measure",
        "panels.pixel_size:PixelSizeWidget",
        "Give a picture the pixel size that its file lacks.",
    ),
    Panel(
        "views",
        "Three views",
        "Measure",
        "panels.views:ViewsWidget",
        "The two other planes of a volume, with a crosshair.",
        stands_alone=True,
    ),
    Panel(
        "inspect",
        "Inspect",
        "Measure",
        "panels.inspection:InspectWidget",
        "How good a scan is, and the slices where its labels need a look.",
    ),
    Panel(
        "orientation",
        "Orientation",
        "Measure",
        "panels.orientation:OrientationWidget",
        "Axial, coronal or sagittal slices, with the patient's sides.",
        stands_alone=True,
    ),
)

REFINEMENTS = (
    _refinement("remove_small", "Remove small pieces"),
    _refinement("keep_largest", "Keep the largest piece"),
    _refinement("keep_clicked", "Keep the clicked piece"),
    _refinement("fill_holes", "Fill holes"),
    _refinement("smooth", "Smooth"),
    _refinement("expand", "Expand or shrink"),
    _refinement("clear_border", "Clear border"),
    _refinement("split_touching", "Split into objects", Kind.OBJECTS),
    _refinement("filter_objects", "Keep objects by measurement"),
    _refinement("interpolate_slices", "Fill between slices"),
)
"""The operations that clean labels up."""

TOOLS = (
    _tool("resample", "Resample", "geometry", Takes.FURTHER_ARRAYS, None),
    _tool("register", "Register", "geometry", Takes.FURTHER_IMAGES, Kind.IMAGE),
    _tool("add_noise", "Add noise", "samples", Takes.IMAGE, Kind.IMAGE),
    *REFINEMENTS,
    _tool("grow_cells", "Grow nuclei into cells", "segment", Takes.LABELS, Kind.OBJECTS),
)
"""The operations that turn an image into an image, or labels into labels."""

EVALUATE = Operation(
    "evaluate",
    "Evaluate",
    "Measure",
    "panels.evaluate:EvaluateWidget",
    "metrics",
    Takes.LABELS,
    Kind.TABLE,
)

OPERATIONS: tuple[Operation, ...] = (*TOOLS, *LABELLING, EVALUATE, *METRICS)

FUNCTIONS: tuple[Function, ...] = (*TOOLS, *LABELLING, TRAIN, EVALUATE, *METRICS)
"""What the reference lists."""

ENTRIES: tuple[Entry, ...] = (*PANELS, *OPERATIONS)

SAMPLES = {
    "head_phantom": "Head phantom (3D)",
    "brain_phantom": "Brain phantom (3D)",
    "four_class_phantom": "Four-class phantom",
    "cracked_tile": "Cracked tile",
    "nuclei_phantom": "Nuclei",
}
"""The generators in `napari_segscope.samples` that File > Open Sample lists."""

T = TypeVar("T")
E = TypeVar("E", bound=Entry)


def lookup(known: Mapping[str, T], name: str, kind: str) -> T:
    """`known[name]`, or an error that suggests the nearest name."""
    if name in known:
        return known[name]
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}."
    raise SegscopeError(f"{name!r} is not {kind}; {advice}")


def _by_name(entries: Iterable[E]) -> dict[str, E]:
    return {each.name: each for each in entries}


def method(name: str) -> Method:
    """The method of that name."""
    return lookup(_by_name(LABELLING), name, "a method")


def metric(name: str) -> Metric:
    """The metric of that name."""
    return lookup(_by_name(METRICS), name, "a metric")


def operation(name: str) -> Operation:
    """The method, metric or tool of that name."""
    return lookup(_by_name(OPERATIONS), name, "a method")


def entry(name: str) -> Entry:
    """The method, metric or panel of that name."""
    return lookup(_by_name(ENTRIES), name, "a widget")
