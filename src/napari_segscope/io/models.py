"""Saves and loads trained models: pixel classifiers and object models."""

import os

from napari_segscope.io.atomic import atomic_path
from napari_segscope.segment import model_file
from napari_segscope.segment.classifier import storage as classifier_storage
from napari_segscope.segment.classifier.model import Classifier
from napari_segscope.segment.objects.nuclei import storage as nuclei_storage
from napari_segscope.segment.objects.nuclei.model import ObjectModel


def write_model(path: str | os.PathLike[str], model: ObjectModel | Classifier) -> None:
    """Save a model as plain data, with its kind and the version of its format.

    Parameters
    ----------
    path
        The file, of any name. The usual ending is `.segmodel`.
    model
        What `segment.train_objects` or `segment.train_classifier` returned.
    """
    if isinstance(model, Classifier):
        write_classifier(path, model)
        return
    with atomic_path(os.fspath(path)) as draft:
        draft.write_bytes(nuclei_storage.to_bytes(model))


def read_model(path: str | os.PathLike[str]) -> ObjectModel | Classifier:
    """Load a model, or say in a sentence what is wrong with the file. No code in it is run.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    ObjectModel or Classifier
        Whichever the file holds: for `segment.objects`, or for `segment.classify`.
    """
    if model_file.kind_in(path) == model_file.CLASSIFIER:
        return read_classifier(path)
    return nuclei_storage.load(path)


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
        draft.write_bytes(classifier_storage.to_bytes(model))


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
    return classifier_storage.load(path)
