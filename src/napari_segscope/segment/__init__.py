"""Methods that sort pixels into classes, or find objects."""

# Not lazy: a module may be named like its function, and importing it first would hide that.
from napari_segscope.segment.brain.lesions.method import lesions
from napari_segscope.segment.brain.structures import brain_mask, structures
from napari_segscope.segment.brain.tissue import tissue
from napari_segscope.segment.classifier.methods import classify, train_classifier
from napari_segscope.segment.classifier.model import Classifier
from napari_segscope.segment.fuzzy.methods import csi_fcm, fast_fcm, fcm, fgfcm, siib_fcm
from napari_segscope.segment.hmrf.methods import hmrf_fcm, local_fcm, region_fcm
from napari_segscope.segment.hmrf.regions import Regions
from napari_segscope.segment.kmeans import kmeans
from napari_segscope.segment.mixtures.methods import (
    dirichlet_mixture,
    gaussian_mixture,
    student_t_mixture,
)
from napari_segscope.segment.objects.cells import cells, grow_cells
from napari_segscope.segment.objects.method import objects
from napari_segscope.segment.objects.nuclei.method import nuclei
from napari_segscope.segment.objects.nuclei.model import ObjectModel
from napari_segscope.segment.objects.training.method import train_objects
from napari_segscope.segment.result import Model, Segmentation
from napari_segscope.segment.spots import spots
from napari_segscope.segment.threshold.method import threshold

__all__ = [
    "Classifier",
    "Model",
    "ObjectModel",
    "Regions",
    "Segmentation",
    "brain_mask",
    "cells",
    "classify",
    "csi_fcm",
    "dirichlet_mixture",
    "fast_fcm",
    "fcm",
    "fgfcm",
    "gaussian_mixture",
    "grow_cells",
    "hmrf_fcm",
    "kmeans",
    "lesions",
    "local_fcm",
    "nuclei",
    "objects",
    "region_fcm",
    "siib_fcm",
    "spots",
    "structures",
    "student_t_mixture",
    "threshold",
    "tissue",
    "train_classifier",
    "train_objects",
]
