"""Rigid registration by mutual information, through SimpleITK."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.grid import channels_first
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array, Basic, Pixels
from napari_segscope.core.prepared_image import brightness
from napari_segscope.geometry.interpolation import resampled
from napari_segscope.geometry.resampling import Interpolation, blends, in_one_space
from napari_segscope.geometry.scan import Scan
from napari_segscope.ndimage.blur import gaussian_blur

Moving = Annotated[ArrayLike, Pixels("image", placed=True), Basic(), Doc("The image to move.")]
Fixed = Annotated[
    ArrayLike,
    Pixels("image", placed=True),
    Basic(),
    Doc("The image to fit it to, in any contrast."),
]

_COARSEST_SIDE = 28
"""Pixels across the first level, which is coarse enough for a head to be caught from afar."""
_FINEST_PIXELS = 2**21
_SAMPLES, _BINS, _MOST_STEPS = 20_000, 32, 100
_BRIGHTEST_PERCENTILE = 99.8
_LEAST_INFORMATION = 0.1
"""In nats. Two contrasts of one head share several times as much, and noise a tenth of it."""


@declared
def register(image: Moving, like: Fixed, *, interpolation: Interpolation = "automatic") -> Scan:
    """Fit an image rigidly to another of the same subject, and bring it onto that one's grid.

    The turn and shift maximise Mattes' mutual information, from coarse to fine, so the contrasts
    may differ. It starts from the headers or from the images' centres, whichever fits better. Of
    several channels or frames the first is fitted, and the others go along.

    Returns
    -------
    Scan
        The image on the grid of `like`, with 0 where it does not reach.

    References
    ----------
    Mattes, Haynor, Vesselle, Lewellen and Eubank, "PET-CT image registration in the chest using
    free-form deformations", 2003, as SimpleITK has it.

    Examples
    --------
    >>> from napari_segscope import samples
    >>> nuclei = samples.nuclei_phantom().image
    >>> back = register(np.roll(nuclei, 5, axis=1), like=nuclei)
    >>> bool(np.abs(back.data - nuclei)[:, 9:-9].mean() < 0.2 * nuclei.std())
    True
    """
    scan, grid = in_one_space(image, like)
    motion = rigid_fit(scan, grid)
    centre = grid.affine @ [*(np.array(grid.sides) - 1) / 2, 1]
    shift = np.linalg.norm(motion @ centre - centre)
    angle = math.degrees(math.acos(np.clip((np.trace(motion[:3, :3]) - 1) / 2, -1, 1)))
    moved = f"{shift:.3g} {grid.unit or 'pixels'} and {angle:.1f}°"
    note(f"{scan.name} was registered to {grid.name}, by {moved}.", logging.INFO)
    placed = replace(scan, affine=np.linalg.solve(motion, scan.affine))
    return resampled(placed, grid, blend=blends(scan, interpolation))


def rigid_fit(scan: Scan, like: Scan) -> Array:
    """The 4 x 4 motion from a point of `like` to the same point of `scan`, in the world."""
    frame = _frame_of(like)
    fixed, moving = (_Image.of(each, frame) for each in (like, scan))
    if fixed.values.ndim != moving.values.ndim:
        raise SegscopeError(
            "A single slice cannot be registered with a volume; give two of a kind."
        )
    n_axes, sizes = fixed.values.ndim, fixed.level_sizes()
    starts = [np.eye(n_axes + 1), np.eye(n_axes + 1)]
    starts[1][:-1, -1] = moving.centre - fixed.centre
    for level, size in enumerate(sizes):
        progress.report("Registering", level / len(sizes))
        images = fixed.shrunk(size), moving.shrunk(size)
        fits = [_optimised(*images, start, fixed.centre, size) for start in starts]
        information, best = max(fits, key=lambda fit: fit[0])
        starts = [best]
    if information < _LEAST_INFORMATION:
        raise SegscopeError(
            f"{scan.name} could not be fitted to {like.name}: wherever it is put, they have next "
            "to nothing in common; choose two images of one subject."
        )
    motion = np.eye(4)
    motion[np.ix_(*[[*range(n_axes), 3]] * 2)] = best
    return np.asarray(frame @ motion @ np.linalg.inv(frame))


def _frame_of(like: Scan) -> Array:
    """From right-angled axes along the grid to the world. A single slice spans the first two.

    The unit is a quarter of the image's width, so that a step in a turn, in radians, moves its
    content about as far as the same step in a shift.
    """
    unit = np.multiply(like.grid_shape, like.spacing).max() / 4
    is_flat = np.array(like.sides) == 1
    frame = like.affine.copy()
    frame[:3, :3] = unit * np.linalg.qr(like.affine[:3, np.argsort(is_flat, kind="stable")])[0]
    return frame


@dataclass(frozen=True)
class _Image:
    """Brightness within [0, 1], without axes of length 1."""

    values: Array
    matrix: Array
    """(axes, axes + 1): from an index to the frame."""

    @classmethod
    def of(cls, scan: Scan, frame: Array) -> Self:
        require_memory(16 * math.prod(scan.grid_shape))
        channels, is_colour = channels_first(scan.data, scan.channel_axis)
        channels = channels[:, 0] if scan.stack_axis is not None else channels
        values = np.array(brightness(channels, is_colour), np.float32).squeeze()
        known = values[np.isfinite(values)]
        low, high = np.percentile(known, [0, _BRIGHTEST_PERCENTILE]) if known.size else (0, 0)
        if values.ndim < 2 or low == high:
            raise SegscopeError(f"{scan.name} is blank or a mere line, so it cannot be registered.")
        long = [axis for axis, length in enumerate(scan.grid_shape) if length > 1]
        matrix = np.linalg.solve(frame, scan.affine)[: len(long), [*long, 3]]
        return cls(np.nan_to_num((values - float(low)) / float(high - low)).clip(0, 1), matrix)

    @property
    def steps(self) -> Array:
        return np.asarray(np.linalg.norm(self.matrix[:, :-1], axis=0))

    @property
    def centre(self) -> Array:
        return np.asarray(self.matrix @ [*(np.array(self.values.shape) - 1) / 2, 1])

    def level_sizes(self) -> list[float]:
        """The size of a pixel at each level, halving down to the image's own or a practical one."""
        extent = float(np.prod(self.steps * self.values.shape)) ** (1 / self.values.ndim)
        finest = max(self.steps.min(), extent / _FINEST_PIXELS ** (1 / self.values.ndim))
        n_levels = max(1, round(math.log2(extent / _COARSEST_SIDE / finest)) + 1)
        return [float(finest * 2**level) for level in reversed(range(n_levels))]

    def shrunk(self, size: float) -> Any:
        """A SimpleITK image with pixels of about this size."""
        import SimpleITK as sitk

        strides = np.clip(size / self.steps + 0.01, 1, np.array(self.values.shape) / 4).astype(int)
        strides = np.maximum(strides, 1)
        blurred = gaussian_blur(self.values.copy(order="C"), tuple(self.steps), size / 2)
        image = sitk.GetImageFromArray(blurred[*(slice(None, None, n) for n in strides)].T)
        image.SetSpacing((self.steps * strides).tolist())
        image.SetDirection((self.matrix[:, :-1] / self.steps).ravel().tolist())
        image.SetOrigin(self.matrix[:, -1].tolist())
        return image


def _optimised(
    fixed: Any, moving: Any, start: Array, centre: Array, size: float
) -> tuple[float, Array]:
    """The mutual information that gradient steps from `start` reach, and their motion."""
    import SimpleITK as sitk

    transform: Any = sitk.Euler3DTransform() if len(centre) == 3 else sitk.Euler2DTransform()
    transform.SetCenter(centre.tolist())
    transform.SetMatrix(start[:-1, :-1].ravel().tolist())
    transform.SetTranslation((start[:-1] @ [*centre, 1] - centre).tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # or the sums, and so the fit, would depend on the cores
    method.SetMetricAsMattesMutualInformation(_BINS)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, _SAMPLES / fixed.GetNumberOfPixels()), seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(size, size / 100, _MOST_STEPS, 0.6, 1e-10)
    method.SetInitialTransform(transform)

    def stop_if_cancelled() -> None:
        try:
            progress.checkpoint()
        except progress.Cancelled:  # which cannot be raised through ITK
            method.StopRegistration()

    method.AddCommand(sitk.sitkIterationEvent, stop_if_cancelled)
    try:
        method.Execute(fixed, moving)
    except RuntimeError:  # the images do not overlap
        return 0.0, start
    finally:
        method.RemoveAllCommands()
    progress.checkpoint()
    motion = np.eye(len(start))
    motion[:-1, :-1] = np.reshape(transform.GetMatrix(), (len(centre),) * 2)
    motion[:-1, -1] = transform.TransformPoint([0.0] * len(centre))
    return -method.GetMetricValue(), motion
