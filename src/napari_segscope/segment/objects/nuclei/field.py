"""The network's flows and log odds for a whole image or volume, at a zoom that suits its nuclei.

A flow is a vector towards the centre of a nucleus. There are three grids: the image's, the zoomed
one that the network sees, and the field's. In 2D the last two are the same.

Unless a comment says otherwise, the constants were chosen by hand.
"""

from dataclasses import dataclass

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.resizing import resize
from napari_segscope.segment.objects.nuclei.inputs import NetworkInput
from napari_segscope.segment.objects.nuclei.network import FLOW_LENGTH, PIXELS_AT_ONCE, Network

NO_CLICKS = np.empty((0, 3), int)

# In 2D, the network is at its best on nuclei in this range of widths, in pixels. They are not
# zoomed.
_GOOD_WIDTHS = 11.0, 40.0
# Other nuclei are zoomed to the nearer end of one of these ranges.
_ZOOMED_WIDTHS = 18.0, 30.0
_ZOOMED_WIDTHS_IN_VOLUMES = 18.0, 26.0
# An image is enlarged by this factor at most.
_MAX_ZOOM = 2.0
# A volume's planes, and its field's pixels, are this many of the network's pixels apart.
_VOLUME_STEP = 2
# A volume's flows are blurred by a Gaussian of this sigma, in the field's pixels.
_VOLUME_BLUR = 0.8
# About this much memory is needed for each pixel of the field.
_BYTES_PER_PIXEL = 64
# The network's input has red, green and blue, and then this channel with the clicks.
_CLICK_CHANNEL = 3
# Pixels outside the mask get these log odds, so that no nucleus lies there.
_OUTSIDE_LOG_ODDS = -20.0
# A click is a Gaussian dot, and a nucleus is this many of its sigmas wide. `tools/nuclei` trains
# the network with such dots.
_CLICK_SIGMAS_PER_WIDTH = 12
# The dot's sigma is at least this many pixels, as in that training.
_MIN_CLICK_SIGMA = 1.2


@dataclass(frozen=True, eq=False)
class Field:
    """The network's output. It covers the whole image, on its own grid of square pixels."""

    flows: Array
    """The (3, Z, Y, X) vectors towards the centre of each pixel's nucleus. Their length is 1 where
    the network is sure."""
    log_odds: Array
    """The (Z, Y, X) log odds that a pixel lies in a nucleus."""
    pixel_size: float
    """The side of the field's pixels, in units of the image's smallest spacing."""

    @property
    def is_volume(self) -> bool:
        """Return whether the field has more than one slice."""
        return len(self.log_odds) > 1


def zoom_for(width: float, *, is_volume: bool = False) -> float:
    """Return the zoom at which the network does best on nuclei of this width, in pixels."""
    if not is_volume and _GOOD_WIDTHS[0] <= width <= _GOOD_WIDTHS[1]:
        return 1.0
    best = np.clip(width, *(_ZOOMED_WIDTHS_IN_VOLUMES if is_volume else _ZOOMED_WIDTHS))
    return min(float(best) / width, _MAX_ZOOM)


def network_input_steps(image: NetworkInput, width: float) -> Array:
    """Return the pixel size at which the image is shown to the network.

    It is limited to half a nucleus's width, since stretching thick slices further adds no detail.
    """
    return np.asarray(np.minimum(image.steps, max(width / 2, 1)))


def predict_field(
    network: Network,
    image: NetworkInput,
    zoom: float,
    width: float,
    clicks: Array = NO_CLICKS,
    *,
    sees_sides: bool = True,
) -> Field:
    """Run the network. `clicks` are (N, 3) pixel indices, each in a nucleus of about `width`.

    With `sees_sides`, the network runs on a volume's planes across all three axes, and not only on
    its slices.
    """
    steps = network_input_steps(image, width)
    extents = np.where(np.array(image.shape) > 1, np.multiply(image.shape, steps) * zoom, 1)
    zoomed_shape = np.rint(extents).astype(int).clip(1)
    dots = _Dots((clicks + 0.5) / image.shape * zoomed_shape - 0.5, width * zoom)
    if image.is_volume:
        # If a stack is thinner than a nucleus, its side views hold no whole nucleus to recognise.
        is_thin = zoomed_shape[image.slice_axis] < dots.width
        axes = [0, 1, 2] if sees_sides and not is_thin else [image.slice_axis]
        field = _field_of_volume(network, image, zoomed_shape, dots, _VOLUME_STEP / zoom, axes)
    else:
        field = _field_of_plane(network, image, zoomed_shape, dots, 1 / zoom)
    if not image.inside.all():
        field.log_odds[resize(image.inside, field.log_odds.shape) == 0] = _OUTSIDE_LOG_ODDS
    return field


@dataclass(frozen=True)
class _Dots:
    """Clicks, drawn as the Gaussian dots that the network was trained on, in its own pixels."""

    places: Array
    width: float

    def draw(self, plane: Array, axis: int, position: float) -> None:
        """Draw the clicks that lie near a plane, which is at `position` along an axis."""
        sigma = max(_MIN_CLICK_SIGMA, self.width / _CLICK_SIGMAS_PER_WIDTH)
        is_near = np.abs(self.places[:, axis] - position) <= max(self.width / 3, 1)
        for place in np.delete(self.places[is_near], axis, axis=1):
            top, left = (place - 4 * sigma).astype(int).clip(0)
            bottom, right = np.minimum((place + 4 * sigma).astype(int) + 1, plane.shape)
            box = np.s_[top:bottom, left:right]
            rows, columns = np.ogrid[box]
            squares = (rows - place[0]) ** 2 + (columns - place[1]) ** 2
            plane[box] = np.maximum(plane[box], np.exp(-squares / (2 * sigma**2)))


def _field_of_plane(
    network: Network, image: NetworkInput, zoomed_shape: Array, dots: _Dots, pixel_size: float
) -> Field:
    require_memory(_BYTES_PER_PIXEL * int(zoomed_shape.prod()))
    planes = _planes_of(image.values, zoomed_shape[1:])
    dots.draw(planes[0, _CLICK_CHANNEL], axis=0, position=0)
    outputs = network.predict(planes)[0]
    if len(dots.places):
        # People click on nuclei that are hard to see, so a second prediction, on the image turned
        # by 180 degrees, is averaged in.
        turned = network.predict(planes[..., ::-1, ::-1])[0, :, ::-1, ::-1]
        # Turning the image reverses the flows, so they are subtracted.
        outputs[:2] -= turned[:2]
        outputs[2] += turned[2]
        outputs /= 2
    flows = np.zeros((3, *zoomed_shape), np.float32)
    np.divide(outputs[:2], FLOW_LENGTH, out=flows[1:, 0])
    return Field(flows, outputs[2, None].copy(), pixel_size)


def _field_of_volume(
    network: Network,
    image: NetworkInput,
    zoomed_shape: Array,
    dots: _Dots,
    pixel_size: float,
    axes: list[int],
) -> Field:
    """Run the network on the planes across each of the `axes`, and average the outputs.

    The planes across one axis give the flows along the other two. All planes give the log odds.
    """
    shape = (zoomed_shape // _VOLUME_STEP).clip(1)
    require_memory(_BYTES_PER_PIXEL * int(shape.prod()))
    flows = np.zeros((3, *shape), np.float32)
    log_odds = np.zeros(shape, np.float32)
    n_votes = np.zeros(3, np.float32)
    for n_axes_done, axis in enumerate(axes):
        others = [other for other in range(3) if other != axis]
        n_votes[others] += 1
        stack_shape = np.array(image.shape)
        stack_shape[axis] = shape[axis]
        stack = np.moveaxis(resize(image.values, stack_shape.tolist()), 1 + axis, 1)
        batch_size = max(PIXELS_AT_ONCE // int(zoomed_shape[others].prod()), 1)
        for first in range(0, shape[axis], batch_size):
            progress.report("Running the network", (n_axes_done + first / shape[axis]) / len(axes))
            batch = slice(first, first + batch_size)
            planes = _planes_of(stack[:, batch], zoomed_shape[others])
            for index, plane in enumerate(planes, first):
                position = (index + 0.5) * zoomed_shape[axis] / shape[axis] - 0.5
                dots.draw(plane[_CLICK_CHANNEL], axis, position)
            with progress.muted():
                outputs = resize(network.predict(planes), shape[others].tolist())
            for output, other in enumerate(others):
                np.moveaxis(flows[other], axis, 0)[batch] += outputs[:, output]
            np.moveaxis(log_odds, axis, 0)[batch] += outputs[:, 2]
    flows /= FLOW_LENGTH * n_votes.clip(1).reshape(3, 1, 1, 1)
    log_odds /= len(axes)
    for flow in flows:
        gaussian_blur(flow, (1, 1, 1), _VOLUME_BLUR)
    return Field(flows, log_odds, pixel_size)


def _planes_of(values: Array, shape: Array) -> Array:
    """Resize (1 or 3, n, ...) values to (n, 4, *shape) input planes, with no clicks yet.

    A grey image is repeated in all three colours.
    """
    planes = np.zeros((values.shape[1], 4, *shape), np.float32)
    planes[:, :3] = resize(values, shape.tolist()).swapaxes(0, 1)
    return planes
