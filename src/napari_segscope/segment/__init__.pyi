from .brain.lesions.method import lesions
from .brain.structures import brain_mask, structures
from .brain.tissue import tissue
from .classifier.methods import classify, train_classifier
from .classifier.model import Classifier
from .fuzzy.methods import csi_fcm, fast_fcm, fcm, fgfcm, siib_fcm
from .hmrf.methods import hmrf_fcm, local_fcm, region_fcm
from .hmrf.regions import Regions
from .kmeans import kmeans
from .mixtures.methods import (
    dirichlet_mixture,
    gaussian_mixture,
    student_t_mixture,
)
from .objects.cells import cells, grow_cells
from .objects.method import objects
from .objects.nuclei.method import nuclei
from .objects.nuclei.model import ObjectModel
from .objects.training.method import train_objects
from .result import Model, Segmentation
from .spots import spots
from .threshold.method import threshold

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
