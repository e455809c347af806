"""Classifiers as files."""

import os

from napari_segscope.io.atomic import atomic_path
from napari_segscope.segment.classifier import storage
from napari_segscope.segment.classifier.model import Classifier


def write_classifier(path: str | os.PathLike[str], model: Classifier) -> None:
    """Save a classifier as plain data: its weights, its classes and its strokes' features.

    Parameters
    ----------
    path
        The file, of any name. The usual ending is `.segmodel`.
    model
        What `segment.train_classifier` returned.
    """
    with atomic_path(os.fspath(path)) as draft:
        draft.write_bytes(storage.to_bytes(model))


def read_classifier(path: str | os.PathLike[str]) -> Classifier:
    """Load a classifier, or say in a sentence what is wrong with the file. No code in it is run.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Classifier
        For `segment.classify`, or for `segment.train_classifier` to go on from.
    """
    return storage.load(path)
