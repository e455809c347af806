"""The search keywords of each tool, in addition to its title, function name and summary."""

KEYWORDS = {
    "tissue": (
        "volume, brain volume, volumetry, grey matter, gray matter, white "
        "matter, GM, WM, CSF, MRI, T1, head, bias field, N4, FAST, atrophy"
    ),
    "brain_mask": "skull strip, remove skull, brain extraction, BET, intracranial volume, ICV",
    "structures": (
        "hippocampus, ventricle, thalamus, amygdala, caudate, putamen, "
        "cerebellum, subcortical, atlas, parcellation, FreeSurfer, volume"
    ),
    "lesions": (
        "MS, multiple sclerosis, WMH, WML, white matter hyperintensities, white matter lesions, "
        "plaque, lesion load, lesion count, lesion volume, FLAIR, small vessel disease, "
        "leukoaraiosis, demyelination, periventricular, juxtacortical, LST"
    ),
    "nuclei": (
        "nucleus, count cells, instance, DAPI, Hoechst, H&E, haematoxylin, hematoxylin, "
        "histology, IHC, Ki-67, fluorescence, Cellpose, StarDist, deep learning"
    ),
    "objects": "watershed, instance, blob, particle, defect, crack",
    "spots": "foci, focus, puncta, dots, speckles, FISH, H2AX, 53BP1, LoG, DoG, blob",
    "cells_and_spots": (
        "foci per nucleus, spots per cell, per cell, cytoplasm, nuclear to cytoplasmic ratio, "
        "translocation, channels, multichannel, CellProfiler, high content"
    ),
    "cells": "membrane, epithelium, plant, watershed",
    "grow_cells": "cytoplasm, secondary objects, propagate, seeded watershed",
    "score_dab": "immunostain, IHC, positive cells, H-score, percent positive",
    "threshold": "Otsu, multi-Otsu, binarise, binary, histogram, cut-off",
    "kmeans": "cluster, quantise",
    "gaussian_mixture": "GMM, EM, cluster",
    "student_t_mixture": "robust, cluster",
    "dirichlet_mixture": "spatial, cluster",
    "fcm": "soft, membership, cluster",
    "hmrf_fcm": "Markov random field, MRF",
    "region_fcm": "photo",
    "slic": "supervoxel, oversegment",
    "classify": "predict, apply model, classifier, inference",
    "train_objects": "fine-tune, retrain, custom model, bacteria, yeast, phase contrast",
    "train_classifier": (
        "train, learn, pixel classification, random forest, machine learning, "
        "scribble, texture, ilastik, Weka"
    ),
    "outline": ("tumour, tumor, lesion, organ, contour, delineate, ROI, region growing, GrabCut"),
    "draw_region": "rectangle, shapes, select an area, whole slide, WSI",
    "region": "crop, cut out, field of view, subset, whole slide, WSI",
    "save": "write, export, NIfTI, TIFF, DICOM SEG, PACS, segmentation object, hand on",
    "surface": "3D, 3D view, 3D model, 3D print, mesh, STL, render, marching cubes",
    "annotate": (
        "paint, brush, edit, erase, scribble, correct, merge, join, split, "
        "delete, manual, restore, autosave, classify objects, cell types, phenotype"
    ),
    "refine": "clean up, post-process, morphology",
    "compare": "best method, rank, sweep, tune",
    "batch": "folder, many, all images, study, cohort, pipeline, recipe, cluster",
    "review": (
        "teach the network, fine-tune, Cellpose, bacteria, yeast, "
        "QC, quality control, proofread, accept, reject, export, data set, "
        "dataset, nnU-Net, GeoJSON, QuPath, ImageJ"
    ),
    "measure": (
        "volume, area, count, diameter, table, statistics, regionprops, CSV, mL, quantify, "
        "RECIST, RANO, Feret, longest diameter, perpendicular diameter, caliper, ruler, "
        "Ki-67 index, DAB, H-score, percent positive, colour deconvolution"
    ),
    "pixel_size": "voxel size, spacing, scale, calibrate, resolution, slice thickness, units",
    "views": "orthogonal, orthoview, MPR, 3D, crosshair, side view, thick slices",
    "inspect": "histogram, quality, QC, noise, contact sheet",
    "orientation": (
        "left, right, plane, reslice, wheel, scroll slices, voxel value, pixel value, probe, "
        "coordinates, position"
    ),
    "window": (
        "window level, windowing, width, W/L, WW, WL, contrast, brightness, preset, CT, lung, "
        "bone, soft tissue, Hounsfield, HU"
    ),
    "comparison": (
        "side by side, blend, fusion, fuse, overlay, checkerboard, chequerboard, two contrasts, "
        "compare scans, linked views"
    ),
    "curves": "time course, time series, time intensity curve, 4D, perfusion, DCE, fMRI, BOLD, TAC",
    "snapshot": "screenshot, capture, PNG, picture, figure, scale bar, key image",
    "resample": "reslice, regrid, interpolate",
    "register": "align, coregister, motion",
    "remove_small": "despeckle, islands, debris, min size",
    "keep_largest": "connected component, island",
    "fill_holes": "close",
    "smooth": "open, close, median",
    "expand": "dilate, dilation, erode, erosion, grow, margin",
    "clear_border": "edge",
    "split_touching": "watershed, separate, declump, connected components",
    "filter_objects": "filter, size, gate",
    "interpolate_slices": "interpolation",
    "evaluate": (
        "score, ground truth, reference, validate, metrics, errors, folders, study, benchmark, "
        "statistics, confidence interval, bootstrap, Wilcoxon, p-value, figure, report"
    ),
    "agreement": (
        "inter-rater, interrater, inter-observer, interobserver, intra-rater, reliability, "
        "variability, reproducibility, annotators, raters, readers, compare annotators, kappa, "
        "Fleiss, Cohen, ICC, intraclass correlation, Bland-Altman, disagreement"
    ),
    "consensus": (
        "STAPLE, majority vote, voting, label fusion, merge annotators, combine annotations, "
        "raters, adjudicate, gold standard"
    ),
    "dice": "DSC, F1",
    "jaccard": "IoU",
    "precision": "PPV",
    "recall": "sensitivity",
    "f_value": "F1, F-score, F-measure",
    "panoptic_quality": "PQ",
    "hausdorff": "HD95",
    "average_surface_distance": "ASSD, ASD",
    "surface_dice": "NSD",
    "boundary_displacement_error": "BDE",
    "rand_index": "PRI",
    "variation_of_information": "VoI",
    "global_consistency_error": "GCE",
    "achievable_accuracy": "ASA",
}
