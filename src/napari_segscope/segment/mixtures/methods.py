"""Mixture models: Gaussian, Student t, and Gaussian with a prior from the neighbours."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import (
    Array,
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    MaxIterations,
    Scribbles,
    Spacing,
    StackAxis,
    Tolerance,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.mixtures.components import Components
from napari_segscope.segment.mixtures.dirichlet import MAX_SMOOTHING, DirichletModel
from napari_segscope.segment.mixtures.em import EMState, class_prior, run_em, start_from_kmeans
from napari_segscope.segment.model import PointModel
from napari_segscope.segment.points import Points
from napari_segscope.segment.result import Segmentation


class MixtureModel(PointModel):
    """A mixture without a spatial term."""

    def __init__(
        self, points: Points, start: EMState, per_pixel: bool, tolerance: float, max_iterations: int
    ) -> None:
        prior = np.log if per_pixel else class_prior(points)
        fit = run_em(start, points, prior, tolerance, max_iterations)
        self.components = fit.components
        self.report = fit.report
        if per_pixel:
            posterior = partial(_replay, fit.history, start.log_prior)
        else:
            posterior = partial(fit.components.posterior, log_prior=fit.log_prior)
        super().__init__(points, fit.components.centres, posterior)


def _replay(history: list[Components], log_prior: Array, values: Array) -> Array:
    """Return the memberships of any values under a prior for each pixel.

    A pixel's prior depends only on its value and on the components of each pass, so repeating the
    passes gives the prior of a value that was not fitted.
    """
    for components in history:
        memberships = components.posterior(values, log_prior)
        log_prior = np.log(memberships)
    return memberships


@declared
def gaussian_mixture(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    tolerance: Tolerance = 1e-4,
    max_iterations: MaxIterations = 200,
) -> Segmentation:
    """Model each class as a Gaussian with its own size and spread.

    Expectation-maximisation with full covariances, started from `kmeans`. It runs on the histogram
    of a grey image and on a fixed sample of about 32,000 pixels of any other.

    Parameters
    ----------
    tolerance
        Stop once a pass changes the log-likelihood per pixel by less than this.

    References
    ----------
    Dempster, Laird and Rubin, "Maximum likelihood from incomplete data via the EM algorithm", 1977.

    Examples
    --------
    >>> gaussian_mixture([[0, 1, 9], [1, 8, 9]], n_classes=2).labels.tolist()
    [[1, 1, 2], [1, 2, 2]]
    """
    prepared = PreparedImage(
        image, mask, spacing, channel_axis, stack_axis, scribbles, blockwise=True
    )
    points = Points.of(prepared, n_classes)
    start = start_from_kmeans(points, n_classes)
    model = MixtureModel(points, start, False, tolerance, max_iterations)
    return Segmentation(prepared, model, background, model.report)


@declared
def student_t_mixture(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    n_components: Annotated[int, Ge(1), Le(8), Basic()] = 2,
    prior: Literal["class", "pixel"] = "class",
    degrees_of_freedom: Annotated[float, Ge(0.5), Le(200)] = 4.0,
    tolerance: Tolerance = 1e-3,
    max_iterations: MaxIterations = 200,
) -> Segmentation:
    """Model each class as a mixture of Student t distributions, which outliers barely move.

    Wang and Chen's multi-class model; the two-level form of the updates is our reading. It runs on
    the histogram of a grey image and on a fixed sample of any other. It departs from the paper in
    four ways. It starts from `kmeans`, since nothing ties a class's components together after a
    random start. It fits the degrees of freedom. By default a class has one prior, not one at each
    pixel. And it stops on the change in log-likelihood per pixel, since the paper's ratio depends
    on the image's scale.

    Parameters
    ----------
    n_components
        How many t distributions make up a class. With 1 this is the plain t mixture.
    prior
        One prior for each class, or the paper's one for each pixel. The latter locks in the start
        and drives every membership towards 0 or 1.
    degrees_of_freedom
        Where the degrees of freedom start. Small values mean heavy tails.
    tolerance
        Stop once a pass changes the log-likelihood per pixel by less than this.

    References
    ----------
    Wang Yanzhen and Chen Zhixiang, on a multi-class Student's t mixture (in Chinese).
    Peel and McLachlan, "Robust mixture modelling using the t distribution", 2000.

    Examples
    --------
    >>> student_t_mixture([[0, 1, 9], [1, 8, 9]], n_classes=2).labels.tolist()
    [[1, 1, 2], [1, 2, 2]]
    """
    prepared = PreparedImage(
        image, mask, spacing, channel_axis, stack_axis, scribbles, blockwise=True
    )
    points = Points.of(prepared, n_classes)
    start = start_from_kmeans(points, n_classes, n_components, degrees_of_freedom)
    model = MixtureModel(points, start, prior == "pixel", tolerance, max_iterations)
    return Segmentation(prepared, model, background, model.report)


@declared
def dirichlet_mixture(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    window: Annotated[int, Ge(3), Le(15), Basic()] = 5,
    smoothing: Annotated[float, Ge(0), Le(MAX_SMOOTHING)] | None = None,
    tolerance: Tolerance = 1e-3,
    max_iterations: MaxIterations = 50,
) -> Segmentation:
    """A Gaussian mixture in which a pixel leans towards the classes of its neighbours.

    The "Dgm" baseline of Wang and Chen, in our reading: a pixel's prior for a class is proportional
    to exp(beta m), where m is the class's mean membership in a window around it. The classes and
    beta are fitted on patches of about 130,000 pixels in all, or on the whole of a smaller image.
    Six sweeps then label the image.

    Parameters
    ----------
    window
        The window's odd width, in pixels of the finest axis. It is as wide in physical units along
        the others.
    smoothing
        The neighbours' pull, beta. By default it is fitted.
    tolerance
        Stop once a pass changes the log-likelihood per pixel by less than this.

    References
    ----------
    Nguyen and Wu, "Dirichlet Gaussian mixture model: application to image segmentation", 2011.

    Examples
    --------
    >>> dirichlet_mixture([[0, 1, 9], [1, 8, 9]], n_classes=2).labels.tolist()
    [[1, 1, 2], [1, 2, 2]]
    """
    if window % 2 == 0:
        raise SegscopeError(f"window must be odd to have a centre; use {window + 1}, not {window}.")
    prepared = PreparedImage(
        image, mask, spacing, channel_axis, stack_axis, scribbles, blockwise=True
    )
    model = DirichletModel(prepared, n_classes, window, smoothing, tolerance, max_iterations)
    return Segmentation(prepared, model, background, model.report | {"smoothing": model.smoothing})
