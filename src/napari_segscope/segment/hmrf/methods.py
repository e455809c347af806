"""Fuzzy clustering with a hidden Markov random field, with and without superpixels."""

from typing import Annotated, Any, Literal

from annotated_types import Ge, Le
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import (
    Array,
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    MaxIterations,
    Pixels,
    Scribbles,
    Spacing,
    StackAxis,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.noise import estimate_noise
from napari_segscope.segment.hmrf.field import Rule
from napari_segscope.segment.hmrf.model import Clustering, FieldModel
from napari_segscope.segment.hmrf.regions import Regions
from napari_segscope.segment.hmrf.superpixel_source import SuperpixelSource
from napari_segscope.segment.result import Segmentation
from napari_segscope.superpixels.mean_shift import (
    MinSize,
    RangeBandwidth,
    SpatialBandwidth,
    matching_radius,
)

# These are the paper's settings for its two kinds of image.
PRESETS: dict[str, dict[str, float]] = {
    "photograph": {
        "window": 5,
        "dominance": 0.85,
        "spatial_bandwidth": 10.0,
        "range_bandwidth": 10.0,
        "min_size": 80,
    },
    "noisy image": {
        "window": 3,
        "dominance": 0.99,
        "spatial_bandwidth": 4.0,
        "range_bandwidth": 4.0,
        "min_size": 5,
    },
}
# A colour image whose noise is at least this share of its range gets the preset for noisy images.
# Chosen by hand.
NOISY = 0.05

Preset = Annotated[
    Literal["automatic", "photograph", "noisy image"],
    Basic(),
    Doc(
        'The paper\'s settings for photographs or for noisy images; "automatic" takes the '
        "first for a colour image with little noise, else the second, which keeps finer detail. "
        "They fill in every setting that is left at None."
    ),
]
RegionCount = Annotated[
    Annotated[int, Ge(1)] | None,
    Basic(),
    Doc(
        "Split the classes into connected pieces and merge neighbours down to this many regions "
        "(in each frame of a stack). By default the classes themselves are the result."
    ),
]
GivenSuperpixels = Annotated[
    ArrayLike | None,
    Pixels("labels"),
    Doc(
        "Labels to use in place of mean-shift superpixels. Each connected piece is one; where the "
        "label is 0, each pixel stands alone."
    ),
]
Window = Annotated[Literal[3, 5, 7, 9] | None, Doc("The width of the neighbourhood, in pixels.")]
PresetSpatialBandwidth = Annotated[
    SpatialBandwidth | None, Doc("How far mean shift looks around a pixel, in pixels.")
]
PresetRangeBandwidth = Annotated[
    RangeBandwidth | None,
    Doc("How far mean shift looks in colour, where black and white lie 100 apart."),
]
PresetMinSize = Annotated[MinSize | None, Doc("The fewest pixels in a mean-shift superpixel.")]
Softness = Annotated[
    float,
    Ge(0.01),
    Le(100),
    Doc("The paper's lambda. Higher trusts a pixel's colour less, and its neighbours more."),
]
ChangedShare = Annotated[
    float, Ge(0), Le(1), Doc("Stop once a pass changes no more than this share of the labels.")
]


@declared
def hmrf_fcm(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    preset: Preset = "automatic",
    n_regions: RegionCount = None,
    window: Window = None,
    smoothing: Annotated[float, Ge(0), Le(100)] = 8.0,
    softness: Softness = 1.0,
    tolerance: ChangedShare = 1e-3,
    max_iterations: MaxIterations = 50,
) -> Segmentation:
    """Find Gaussian classes, with each pixel leaning towards its neighbours' labels.

    A class's prior at a pixel grows exponentially with the number of neighbours that carry its
    label. Colour is measured in CIE Lab.

    Departures: `smoothing` is set rather than fitted. The start is k-means on a copy blurred as
    much as its noise calls for, and no class may be much narrower than that noise.

    Parameters
    ----------
    smoothing
        What a window that is all of one label adds to that label's log prior: the paper's beta
        times the number of neighbours, so that one value suits every window and 3D too.

    References
    ----------
    Chatzis and Varvarigou, "A fuzzy clustering approach toward hidden Markov random field models
    for enhanced spatially constrained image segmentation", 2008.

    Examples
    --------
    >>> hmrf_fcm([[0, 1, 9, 8], [1, 0, 8, 9]], n_classes=2).labels.tolist()
    [[1, 1, 2, 2], [1, 1, 2, 2]]
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis, scribbles)
    noise = _noise_of(prepared)
    used = _fill_in(prepared, noise, preset, window=window)
    rule = Rule(used["window"], softness, smoothing)
    model = FieldModel(
        prepared, n_classes, rule, SuperpixelSource(), noise, tolerance, max_iterations
    )
    return _result(prepared, model, background, n_regions, used)


@declared
def local_fcm(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    preset: Preset = "automatic",
    n_regions: RegionCount = None,
    superpixels: GivenSuperpixels = None,
    window: Window = None,
    spatial_bandwidth: PresetSpatialBandwidth = None,
    range_bandwidth: PresetRangeBandwidth = None,
    min_size: PresetMinSize = None,
    softness: Softness = 1.0,
    tolerance: ChangedShare = 1e-3,
    max_iterations: MaxIterations = 50,
) -> Segmentation:
    """Find Gaussian classes, judging each pixel together with its superpixel.

    A pixel's distance to a class is the average of its own and its superpixel's. Its prior is the
    square of its neighbours' memberships, each weighted by nearness and by how alike their
    superpixels are. This is the baseline that `region_fcm` improves on.

    The formulas are our reading of a text without equations. The start and the least width of a
    class are those of `hmrf_fcm`. Memberships under a thousandth count as 0, and in the first pass
    alone every class has a little prior everywhere.

    References
    ----------
    Liu, Zhang and Wang, "Incorporating adaptive local information into fuzzy clustering for image
    segmentation", 2015.

    Examples
    --------
    >>> image = [[0, 1, 9, 8], [1, 0, 8, 9]]
    >>> local_fcm(image, n_classes=2, superpixels=[[1, 1, 2, 2], [3, 3, 2, 2]]).labels.tolist()
    [[1, 1, 2, 2], [1, 1, 2, 2]]
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis, scribbles)
    noise = _noise_of(prepared)
    used = _fill_in(
        prepared,
        noise,
        preset,
        window=window,
        spatial_bandwidth=spatial_bandwidth,
        range_bandwidth=range_bandwidth,
        min_size=min_size,
    )
    rule = Rule(used["window"], softness)
    source = SuperpixelSource.of(prepared, superpixels, used)
    model = FieldModel(prepared, n_classes, rule, source, noise, tolerance, max_iterations)
    return _result(prepared, model, background, n_regions, used)


@declared
def region_fcm(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    preset: Preset = "automatic",
    n_regions: RegionCount = None,
    superpixels: GivenSuperpixels = None,
    window: Window = None,
    dominance: Annotated[float, Ge(0), Le(1)] | None = None,
    spatial_bandwidth: PresetSpatialBandwidth = None,
    range_bandwidth: PresetRangeBandwidth = None,
    min_size: PresetMinSize = None,
    softness: Softness = 1.0,
    tolerance: ChangedShare = 1e-3,
    max_iterations: MaxIterations = 50,
) -> Segmentation:
    """Find whole regions in a photograph or a noisy image, keeping superpixels together.

    This is `local_fcm` with a region level. A superpixel's memberships are the mean of its
    pixels', in which those near its mean colour and far from its rim count most. Once it has a
    dominant label, these stand in for its pixels' own in the prior. A class that no pixel uses any
    more is dropped; `report["classes_left"]` says how many remain.

    The formulas are our reading of a text without equations. Departures: those of `local_fcm`;
    a superpixel's memberships under a hundredth count as 0; the paper stops at 5% of labels
    changed, which is too early; and `n_regions` is our addition.

    Parameters
    ----------
    dominance
        The paper's Q: a label is dominant when more than this share of a superpixel carries it.
        At 1 none ever is and no class is dropped, which is `local_fcm`.

    References
    ----------
    Zhang, on region-constrained HMRF fuzzy clustering (in Chinese), after Li, Dong and Zhang, 2018.

    Examples
    --------
    >>> stripes = [[0, 1, 9, 8, 1, 0], [1, 0, 8, 9, 1, 1]]
    >>> result = region_fcm(stripes, n_classes=2, n_regions=3, min_size=2)
    >>> result.labels.tolist()
    [[1, 1, 3, 3, 2, 2], [1, 1, 3, 3, 2, 2]]
    >>> result.cut(2).classes
    (1, 2)
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis, scribbles)
    noise = _noise_of(prepared)
    used = _fill_in(
        prepared,
        noise,
        preset,
        window=window,
        dominance=dominance,
        spatial_bandwidth=spatial_bandwidth,
        range_bandwidth=range_bandwidth,
        min_size=min_size,
    )
    rule = Rule(used["window"], softness, dominance=used["dominance"])
    source = SuperpixelSource.of(prepared, superpixels, used)
    model = FieldModel(prepared, n_classes, rule, source, noise, tolerance, max_iterations)
    return _result(prepared, model, background, n_regions, used)


def _noise_of(prepared: PreparedImage) -> Array:
    """Return each channel's noise, rounded so that the image's dtype leaves no trace in it."""
    return estimate_noise(prepared).round(4)


def _fill_in(prepared: PreparedImage, noise: Array, preset: str, **given: Any) -> dict[str, Any]:
    """Return the preset's name and the settings, with the preset's value for each None."""
    if preset == "automatic":
        preset = "photograph" if prepared.colour and noise.max() < NOISY else "noisy image"
    values = dict(PRESETS[preset])
    # A volume gets about as many neighbours as the preset has in a plane.
    if prepared.grid.folded_shape[1] > 1:
        radius = matching_radius(prepared, values["spatial_bandwidth"])
        values |= {"window": 3, "spatial_bandwidth": radius}
    used = {name: values[name] if value is None else value for name, value in given.items()}
    return {"preset": preset, **used}


def _result(
    prepared: PreparedImage,
    model: FieldModel,
    background: str | int | None,
    n_regions: int | None,
    used: dict[str, Any],
) -> Segmentation:
    """Return the classes, or the regions that are merged from them if `n_regions` is given."""
    used = used | {"n_classes": model.n_classes}
    report = model.report | {"classes_left": int((model.sizes > 0).sum()), "parameters": used}
    if n_regions is None:
        return Clustering(prepared, model, background, report)
    return Regions(Clustering(prepared, model, None, report), n_regions, background)
