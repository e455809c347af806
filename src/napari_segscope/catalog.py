"""The one table of operations and panels.

Widgets, commands, the manifest and the reference are made from these rows and from the functions
they name. Reading the table imports none of those functions, and so neither numba nor Qt.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from napari_segscope.core.entries import Entry as Entry
from napari_segscope.core.entries import Function as Function
from napari_segscope.core.entries import Method as Method
from napari_segscope.core.entries import Metric as Metric
from napari_segscope.core.entries import Operation as Operation
from napari_segscope.core.entries import Panel as Panel
from napari_segscope.core.entries import Takes as Takes
from napari_segscope.core.entries import lookup as lookup
from napari_segscope.core.kinds import Kind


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
    return Method(name, title, "Regions", "methods.hmrf:RegionWidget")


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
        "nuclei",
        "Find nuclei",
        "Tissue and objects",
        "methods.nuclei:NucleiWidget",
        gives=Kind.OBJECTS,
        has_model=False,
        result_name="nuclei",
    ),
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
        result_name="cells",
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
"""Training takes several images with their strokes, so it cannot be a step of a recipe."""

TRAIN_OBJECTS = Function(
    "train_objects", "Teach the network", CLASSIFY.group, "review:ReviewWidget", "segment"
)
"""Training takes several images with their labels, so it cannot be a step of a recipe."""

HEAD_METHODS = (
    Method("brain_mask", "Brain mask", "Tissue and objects", gives=Kind.MASK),
    Method("structures", "Brain structures", "Tissue and objects"),
    Method(
        "lesions",
        "Brain lesions",
        "Tissue and objects",
        "methods.lesions:LesionsWidget",
        gives=Kind.OBJECTS,
        has_model=False,
    ),
)

SPOTS = Method(
    "spots",
    "Find spots",
    "Tissue and objects",
    takes=Takes.BRIGHTNESS,
    gives=Kind.OBJECTS,
    has_model=False,
    result_name="spots",
)

LABELLING = (*METHODS, SPOTS, *HEAD_METHODS, CLASSIFY)
"""The methods for any image, and those that need spots, a head scan or a trained model."""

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
        "cells_and_spots",
        "Cells and spots",
        "Measure",
        "panels.cells:CellsWidget",
        "Nuclei, cell bodies and spots from their channels, with one row per cell.",
    ),
    Panel(
        "surface",
        "Surface in 3D",
        "Measure",
        "panels.surface:SurfaceWidget",
        "A smooth surface for each label, to turn in 3D or to save as an STL mesh.",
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
    _tool("score_dab", "Score a DAB stain", "measure", Takes.LABELS, Kind.OBJECTS),
    *REFINEMENTS,
    replace(
        _tool("grow_cells", "Grow nuclei into cells", "segment", Takes.LABELS, Kind.OBJECTS),
        result_name="cells",
        input_name="nuclei",
    ),
)
"""The operations that turn an image into an image, or labels into labels."""

EVALUATE = Operation(
    "evaluate",
    "Evaluate",
    "Measure",
    "evaluate:EvaluateWidget",
    "metrics",
    Takes.LABELS,
    Kind.TABLE,
)

# These two take the labels of several people, so they are no steps of a recipe.
AGREEMENT = Function(
    "agreement", "Agreement", "Measure", "panels.agreement:AgreementWidget", "metrics"
)
CONSENSUS = replace(AGREEMENT, name="consensus", title="Consensus")

OPERATIONS: tuple[Operation, ...] = (*TOOLS, *LABELLING, EVALUATE, *METRICS)

FUNCTIONS: tuple[Function, ...] = (
    *TOOLS,
    *LABELLING,
    TRAIN,
    TRAIN_OBJECTS,
    EVALUATE,
    AGREEMENT,
    CONSENSUS,
    *METRICS,
)
"""The functions that the reference page lists."""

ENTRIES: tuple[Entry, ...] = (*PANELS, *OPERATIONS, AGREEMENT, CONSENSUS)

SAMPLES = {
    "head_phantom": "Head phantom (3D)",
    "lesion_phantom": "FLAIR with lesions (3D)",
    "brain_phantom": "Brain phantom (3D)",
    "four_class_phantom": "Four-class phantom",
    "cracked_tile": "Cracked tile",
    "nuclei_phantom": "Nuclei",
}
"""The generators in `napari_segscope.samples` that File > Open Sample lists."""

E = TypeVar("E", bound=Entry)


def _by_name(entries: Iterable[E]) -> dict[str, E]:
    return {each.name: each for each in entries}


def method(name: str) -> Method:
    """Return the method of that name."""
    return lookup(_by_name(LABELLING), name, "a method")


def metric(name: str) -> Metric:
    """Return the metric of that name."""
    return lookup(_by_name(METRICS), name, "a metric")


def operation(name: str) -> Operation:
    """Return the method, metric or tool of that name."""
    return lookup(_by_name(OPERATIONS), name, "a method")


def entry(name: str) -> Entry:
    """Return the method, metric or panel of that name."""
    return lookup(_by_name(ENTRIES), name, "a widget")
