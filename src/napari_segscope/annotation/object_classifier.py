"""Classifying objects from their measurements and a few examples.

The classifier is kernel ridge regression. Each measurement is weighted by Fisher's ratio, which
says how well it separates the classes. Three examples of each class are then enough to find the one
or two measurements that matter.

The constants were chosen by hand.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.measure.positivity import scored_classes
from napari_segscope.measure.stains import require_stains
from napari_segscope.measure.table import regions

# These four were chosen from a coarse grid, on Ki-67 nuclei and on classes of shape and darkness in
# an H&E section. A factor of three in any changes the accuracy by about one point.
# The spread within a class is drawn towards that of all objects, as if by this many examples.
_PRIOR_EXAMPLES = 1.0
# This share of the weight is spread evenly, for classes that no single measurement separates.
_EVEN_WEIGHT = 0.03
# This share of the kernel is linear, which carries a trend on beyond the examples.
_LINEAR_SHARE = 0.1
# This is added to the kernel's diagonal, so that one wrong example does not bend the boundary.
_RIDGE = 0.3

# A measurement whose spread is below this share of its size differs only by rounding.
_MIN_RELATIVE_SPREAD = 1e-6
# The pixel grid alone makes the shapes of small discs differ by about this much, as a ratio.
_MIN_SPREAD_OF_SHAPE = 0.05
# Objects are classified in batches of this many, which bounds the kernel matrix's memory.
_OBJECTS_AT_ONCE = 4096
_SHAPES = ("circularity", "sphericity", "solidity")


def classify_objects(
    labels: ArrayLike,
    image: Any,
    examples: Mapping[int, str],
    *,
    spacing: Sequence[float] | None = None,
    channel_axis: int | str | None = "auto",
) -> pd.Series[str]:
    """Give every object the class of the examples that it is most like.

    Objects are compared by size, shape, and the mean and spread of each channel or stain.

    Parameters
    ----------
    labels
        The numbered objects.
    image
        What they were found in. A list of scans is taken as channels.
    examples
        The class of a few objects, by label. These keep the class that they are given.
    spacing
        The size of a pixel along each axis.
    channel_axis
        The image's axis that holds the channels. By default, the one that the labels lack.

    Returns
    -------
    Series
        The name of each object's class, by label.

    Examples
    --------
    >>> labels, image = [[1, 2, 3, 4]], [[10, 90, 12, 80]]
    >>> classify_objects(labels, image, {1: "dim", 2: "bright"}).to_dict()
    {1: 'dim', 2: 'bright', 3: 'dim', 4: 'bright'}
    """
    given = dict(examples)
    if not given:
        raise SegscopeError("There are no examples; give the class of at least one object.")
    if not all(isinstance(name, str) and name for name in given.values()):
        raise SegscopeError("Each example needs the name of its class, as in {17: 'tumour'}.")
    features = object_features(labels, image, spacing=spacing, channel_axis=channel_axis)
    for label in given:
        if label not in features.index:
            raise SegscopeError(f"The example {label!r} is not the label of an object.")
    names = list(given.values())
    classes = predict(features.loc[list(given)], names, spread_of(features), features)
    classes.update(pd.Series(given))
    return classes


def object_features(labels: Any, image: Any, **layout: Any) -> pd.DataFrame:
    """Return the measurements of each object, indexed by label. A colour image adds `dab`."""
    table = regions(labels, image, stains="auto", **layout)
    size = table["area"] if "area" in table else table["volume"]
    # An object one pixel wide has a minor axis of 0, so both axes get a pixel more.
    pixel = table["diameter"] / np.sqrt(table["count"])
    columns = {
        "log_size": np.log(size),
        "elongation": np.log((table["major_axis"] + pixel) / (table["minor_axis"] + pixel)),
    }
    columns |= {name: table[name] for name in _SHAPES if name in table}
    if "dab" in table:
        columns |= _colour_features(table)
    else:
        # Channels are identified by their index, since layers of other images have other names.
        for statistic in ("mean", "std"):
            channels = table.filter(regex=f"^{statistic}(_|$)").items()
            columns |= {f"{statistic}_{at}": values for at, (_, values) in enumerate(channels)}
    # An object that lies in several frames has one class.
    return pd.DataFrame(columns).groupby(table["label"]).mean()


def _colour_features(table: pd.DataFrame) -> dict[str, Any]:
    """Return the stains, the hue and the texture, none of which depends on the image's type."""
    means = table.filter(regex="^mean_").to_numpy()
    spreads = table.filter(regex="^std_").to_numpy()
    brightness = np.maximum(means.sum(axis=1), np.finfo(float).tiny)
    return {
        "haematoxylin": table["haematoxylin"],
        "dab": table["dab"],
        "redness": (means[:, 0] - means[:, 2]) / brightness,
        "greenness": means[:, 1] / brightness,
        "texture": spreads.sum(axis=1) / brightness,
    }


def spread_of(features: pd.DataFrame) -> pd.Series[float]:
    """Return the standard deviation of each measurement in which the objects differ."""
    spread = features.std(ddof=0)
    is_shape = spread.index.isin(["elongation", *_SHAPES])
    spread = spread.mask(is_shape, spread.clip(lower=_MIN_SPREAD_OF_SHAPE))
    return spread[spread > _MIN_RELATIVE_SPREAD * features.abs().max()]


def predict(
    examples: pd.DataFrame, names: Sequence[str], spread: pd.Series[float], features: pd.DataFrame
) -> pd.Series[str]:
    """Return the class of each row of `features`, from `examples` that have these `names`."""
    classes, numbers = np.unique(np.array(names, object), return_inverse=True)
    targets = np.eye(len(classes))[numbers]
    class_sizes = targets.sum(axis=0)
    # Each class counts the same, however often it was clicked.
    shares = class_sizes[numbers] / class_sizes.mean()
    centre = examples[spread.index].mean()

    def standardise(table: pd.DataFrame) -> Array:
        return ((table[spread.index] - centre) / spread).fillna(0).to_numpy(float)

    known = standardise(examples)
    scales = np.sqrt(_feature_weights(known, targets))
    known = known * scales
    coefficients = np.linalg.solve(_kernel(known, known) + _RIDGE * np.diag(shares), targets)
    unknown = standardise(features) * scales
    parts = np.array_split(unknown, len(unknown) // _OBJECTS_AT_ONCE + 1)
    found = np.concatenate([(_kernel(part, known) @ coefficients).argmax(axis=1) for part in parts])
    return pd.Series(classes[found], features.index, name="name", dtype=str)


def _feature_weights(examples: Array, targets: Array) -> Array:
    """Return Fisher's ratio of each column, scaled to a sum of about 1."""
    n_examples, n_classes = targets.shape
    means = targets.T @ examples / targets.sum(axis=0)[:, None]
    squares = ((examples - targets @ means) ** 2).sum(axis=0)
    within = (squares + _PRIOR_EXAMPLES) / (n_examples - n_classes + _PRIOR_EXAMPLES)
    ratios = means.var(axis=0) / within
    return np.asarray(ratios / (ratios.sum() or 1) + _EVEN_WEIGHT / max(len(ratios), 1))


def _kernel(first: Array, second: Array) -> Array:
    """Return the kernel matrix, which has a Gaussian, a linear and a constant term."""
    gaussian = np.exp(-cdist(first, second, "sqeuclidean") / 2)
    return np.asarray((1 - _LINEAR_SHARE) * gaussian + _LINEAR_SHARE * first @ second.T + 1)


def with_measured_examples(
    classes: ObjectClasses, labels: Array, features: pd.DataFrame
) -> ObjectClasses:
    """Return the classes with measurements for the examples that have none yet."""
    if all(each.features for each in classes.examples):
        return classes
    examples = []
    for each in classes.examples:
        if each.features:
            examples.append(each)
            continue
        for label in each.labels_in(labels)[:1]:
            examples.append(each.model_copy(update={"features": features.loc[label].to_dict()}))
    known = [each.features for each in examples if each.features.keys() == set(features)]
    spread = spread_of(pd.concat([features, pd.DataFrame(known)]))
    return classes.changed(examples=tuple(examples), spread=spread.to_dict())


def assign_classes(
    classes: ObjectClasses, labels: Array, features: pd.DataFrame
) -> dict[int, LabelClass]:
    """Return each object's name and colour, from its `object_features`."""
    names = {label: name for label, name in classes.given.items() if label in features.index}
    # An example from an image with other channels cannot be compared.
    usable = [each for each in classes.examples if each.features.keys() == set(features)]
    if usable:
        examples = pd.DataFrame([each.features for each in usable])
        spread = pd.Series(classes.spread, dtype=float).filter(features.columns.tolist())
        found: Any = predict(examples, [each.name for each in usable], spread, features)
        names = found.to_dict()
    for each in classes.own_examples:
        names |= dict.fromkeys(each.labels_in(labels), each.name)
    named = {label: LabelClass(name, classes.colours.get(name)) for label, name in names.items()}
    if classes.dab_threshold is None:
        return named
    require_stains(has_colours="dab" in features)
    return scored_classes(named, features["dab"], classes.dab_threshold)
