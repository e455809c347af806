# Generated from the catalog by `python -m napari_segscope.widgets.manifest`.
name: napari-segscope
display_name: Segscope
categories:
- Annotation
- IO
- Measurement
- Segmentation
contributions:
  commands:
  - id: napari-segscope.start
    title: Start
    python_name: napari_segscope.widgets.docks:start
  - id: napari-segscope.annotate
    title: Annotate
    python_name: napari_segscope.widgets.docks:annotate
  - id: napari-segscope.refine
    title: Refine
    python_name: napari_segscope.widgets.docks:refine
  - id: napari-segscope.compare
    title: Compare methods
    python_name: napari_segscope.widgets.docks:compare
  - id: napari-segscope.batch
    title: Batch
    python_name: napari_segscope.widgets.docks:batch
  - id: napari-segscope.review
    title: Review
    python_name: napari_segscope.widgets.docks:review
  - id: napari-segscope.measure
    title: Measure
    python_name: napari_segscope.widgets.docks:measure
  - id: napari-segscope.cells_and_spots
    title: Cells and spots
    python_name: napari_segscope.widgets.docks:cells_and_spots
  - id: napari-segscope.surface
    title: Surface in 3D
    python_name: napari_segscope.widgets.docks:surface
  - id: napari-segscope.views
    title: Three views
    python_name: napari_segscope.widgets.docks:views
  - id: napari-segscope.inspect
    title: Inspect
    python_name: napari_segscope.widgets.docks:inspect
  - id: napari-segscope.orientation
    title: Orientation
    python_name: napari_segscope.widgets.docks:orientation
  - id: napari-segscope.resample
    title: Resample
    python_name: napari_segscope.widgets.docks:resample
  - id: napari-segscope.register
    title: Register
    python_name: napari_segscope.widgets.docks:register
  - id: napari-segscope.add_noise
    title: Add noise
    python_name: napari_segscope.widgets.docks:add_noise
  - id: napari-segscope.score_dab
    title: Score a DAB stain
    python_name: napari_segscope.widgets.docks:score_dab
  - id: napari-segscope.grow_cells
    title: Grow nuclei into cells
    python_name: napari_segscope.widgets.docks:grow_cells
  - id: napari-segscope.tissue
    title: Brain tissue
    python_name: napari_segscope.widgets.docks:tissue
  - id: napari-segscope.nuclei
    title: Find nuclei
    python_name: napari_segscope.widgets.docks:nuclei
  - id: napari-segscope.objects
    title: Find objects
    python_name: napari_segscope.widgets.docks:objects
  - id: napari-segscope.cells
    title: Find cells from walls
    python_name: napari_segscope.widgets.docks:cells
  - id: napari-segscope.threshold
    title: Threshold
    python_name: napari_segscope.widgets.docks:threshold
  - id: napari-segscope.kmeans
    title: K-means
    python_name: napari_segscope.widgets.docks:kmeans
  - id: napari-segscope.gaussian_mixture
    title: Gaussian mixture
    python_name: napari_segscope.widgets.docks:gaussian_mixture
  - id: napari-segscope.student_t_mixture
    title: Student t mixture
    python_name: napari_segscope.widgets.docks:student_t_mixture
  - id: napari-segscope.dirichlet_mixture
    title: Dirichlet mixture
    python_name: napari_segscope.widgets.docks:dirichlet_mixture
  - id: napari-segscope.fcm
    title: Fuzzy c-means
    python_name: napari_segscope.widgets.docks:fcm
  - id: napari-segscope.fgfcm
    title: Filtered FCM
    python_name: napari_segscope.widgets.docks:fgfcm
  - id: napari-segscope.csi_fcm
    title: Size-insensitive FCM
    python_name: napari_segscope.widgets.docks:csi_fcm
  - id: napari-segscope.siib_fcm
    title: Integrity-based FCM
    python_name: napari_segscope.widgets.docks:siib_fcm
  - id: napari-segscope.fast_fcm
    title: Fast FCM
    python_name: napari_segscope.widgets.docks:fast_fcm
  - id: napari-segscope.hmrf_fcm
    title: HMRF FCM
    python_name: napari_segscope.widgets.docks:hmrf_fcm
  - id: napari-segscope.local_fcm
    title: Local FCM
    python_name: napari_segscope.widgets.docks:local_fcm
  - id: napari-segscope.region_fcm
    title: Region FCM
    python_name: napari_segscope.widgets.docks:region_fcm
  - id: napari-segscope.slic
    title: SLIC
    python_name: napari_segscope.widgets.docks:slic
  - id: napari-segscope.slico
    title: SLICO
    python_name: napari_segscope.widgets.docks:slico
  - id: napari-segscope.lsc
    title: Linear spectral clustering
    python_name: napari_segscope.widgets.docks:lsc
  - id: napari-segscope.adaptive_slic
    title: Adaptive SLIC
    python_name: napari_segscope.widgets.docks:adaptive_slic
  - id: napari-segscope.mean_shift
    title: Mean shift
    python_name: napari_segscope.widgets.docks:mean_shift
  - id: napari-segscope.spots
    title: Find spots
    python_name: napari_segscope.widgets.docks:spots
  - id: napari-segscope.brain_mask
    title: Brain mask
    python_name: napari_segscope.widgets.docks:brain_mask
  - id: napari-segscope.structures
    title: Brain structures
    python_name: napari_segscope.widgets.docks:structures
  - id: napari-segscope.lesions
    title: Brain lesions
    python_name: napari_segscope.widgets.docks:lesions
  - id: napari-segscope.classify
    title: Label with a model
    python_name: napari_segscope.widgets.docks:classify
  - id: napari-segscope.evaluate
    title: Evaluate
    python_name: napari_segscope.widgets.docks:evaluate
  - id: napari-segscope.dice
    title: Dice
    python_name: napari_segscope.widgets.docks:dice
  - id: napari-segscope.jaccard
    title: Jaccard
    python_name: napari_segscope.widgets.docks:jaccard
  - id: napari-segscope.precision
    title: Precision
    python_name: napari_segscope.widgets.docks:precision
  - id: napari-segscope.recall
    title: Recall
    python_name: napari_segscope.widgets.docks:recall
  - id: napari-segscope.f_value
    title: F-value
    python_name: napari_segscope.widgets.docks:f_value
  - id: napari-segscope.g_mean
    title: G-mean
    python_name: napari_segscope.widgets.docks:g_mean
  - id: napari-segscope.accuracy
    title: Accuracy
    python_name: napari_segscope.widgets.docks:accuracy
  - id: napari-segscope.misclassification_error
    title: Misclassification error
    python_name: napari_segscope.widgets.docks:misclassification_error
  - id: napari-segscope.object_f1
    title: Object F1
    python_name: napari_segscope.widgets.docks:object_f1
  - id: napari-segscope.panoptic_quality
    title: Panoptic quality
    python_name: napari_segscope.widgets.docks:panoptic_quality
  - id: napari-segscope.hausdorff
    title: Hausdorff distance
    python_name: napari_segscope.widgets.docks:hausdorff
  - id: napari-segscope.average_surface_distance
    title: Average surface distance
    python_name: napari_segscope.widgets.docks:average_surface_distance
  - id: napari-segscope.surface_dice
    title: Surface Dice
    python_name: napari_segscope.widgets.docks:surface_dice
  - id: napari-segscope.boundary_displacement_error
    title: Boundary displacement error
    python_name: napari_segscope.widgets.docks:boundary_displacement_error
  - id: napari-segscope.boundary_recall
    title: Boundary recall
    python_name: napari_segscope.widgets.docks:boundary_recall
  - id: napari-segscope.rand_index
    title: Rand index
    python_name: napari_segscope.widgets.docks:rand_index
  - id: napari-segscope.variation_of_information
    title: Variation of information
    python_name: napari_segscope.widgets.docks:variation_of_information
  - id: napari-segscope.global_consistency_error
    title: Global consistency error
    python_name: napari_segscope.widgets.docks:global_consistency_error
  - id: napari-segscope.covering
    title: Covering
    python_name: napari_segscope.widgets.docks:covering
  - id: napari-segscope.undersegmentation_error
    title: Undersegmentation error
    python_name: napari_segscope.widgets.docks:undersegmentation_error
  - id: napari-segscope.achievable_accuracy
    title: Achievable accuracy
    python_name: napari_segscope.widgets.docks:achievable_accuracy
  - id: napari-segscope.nonuniformity
    title: Non-uniformity
    python_name: napari_segscope.widgets.docks:nonuniformity
  - id: napari-segscope.liu_yang_f
    title: Liu-Yang F
    python_name: napari_segscope.widgets.docks:liu_yang_f
  - id: napari-segscope.borsotti_q
    title: Borsotti Q
    python_name: napari_segscope.widgets.docks:borsotti_q
  - id: napari-segscope.region_entropy
    title: Region entropy
    python_name: napari_segscope.widgets.docks:region_entropy
  - id: napari-segscope.ssim
    title: Structural similarity
    python_name: napari_segscope.widgets.docks:ssim
  - id: napari-segscope.snr
    title: Signal-to-noise ratio
    python_name: napari_segscope.widgets.docks:snr
  - id: napari-segscope.agreement
    title: Agreement
    python_name: napari_segscope.widgets.docks:agreement
  - id: napari-segscope.consensus
    title: Consensus
    python_name: napari_segscope.widgets.docks:consensus
  - id: napari-segscope.remove_small
    title: Remove small pieces
    python_name: napari_segscope.widgets.commands:remove_small
  - id: napari-segscope.keep_largest
    title: Keep the largest piece
    python_name: napari_segscope.widgets.commands:keep_largest
  - id: napari-segscope.keep_clicked
    title: Keep the clicked piece
    python_name: napari_segscope.widgets.commands:keep_clicked
  - id: napari-segscope.fill_holes
    title: Fill holes
    python_name: napari_segscope.widgets.commands:fill_holes
  - id: napari-segscope.smooth
    title: Smooth
    python_name: napari_segscope.widgets.commands:smooth
  - id: napari-segscope.expand
    title: Expand or shrink
    python_name: napari_segscope.widgets.commands:expand
  - id: napari-segscope.clear_border
    title: Clear border
    python_name: napari_segscope.widgets.commands:clear_border
  - id: napari-segscope.split_touching
    title: Split into objects
    python_name: napari_segscope.widgets.commands:split_touching
  - id: napari-segscope.filter_objects
    title: Keep objects by measurement
    python_name: napari_segscope.widgets.commands:filter_objects
  - id: napari-segscope.interpolate_slices
    title: Fill between slices
    python_name: napari_segscope.widgets.commands:interpolate_slices
  - id: napari-segscope.pixel_size
    title: Pixel size
    python_name: napari_segscope.widgets.commands:pixel_size
  - id: napari-segscope.head_phantom
    title: Head phantom (3D)
    python_name: napari_segscope.widgets.sample_data:head_phantom
  - id: napari-segscope.lesion_phantom
    title: FLAIR with lesions (3D)
    python_name: napari_segscope.widgets.sample_data:lesion_phantom
  - id: napari-segscope.brain_phantom
    title: Brain phantom (3D)
    python_name: napari_segscope.widgets.sample_data:brain_phantom
  - id: napari-segscope.four_class_phantom
    title: Four-class phantom
    python_name: napari_segscope.widgets.sample_data:four_class_phantom
  - id: napari-segscope.cracked_tile
    title: Cracked tile
    python_name: napari_segscope.widgets.sample_data:cracked_tile
  - id: napari-segscope.nuclei_phantom
    title: Nuclei
    python_name: napari_segscope.widgets.sample_data:nuclei_phantom
  - id: napari-segscope.read
    title: Open a scan, a picture or labels
    python_name: napari_segscope.widgets.files:get_reader
  - id: napari-segscope.write_labels
    title: Save labels on their scan's grid
    python_name: napari_segscope.widgets.writers:write_labels_layer
  - id: napari-segscope.write_seg
    title: Save labels as DICOM SEG
    python_name: napari_segscope.widgets.writers:write_seg_layer
  - id: napari-segscope.write_stl
    title: Save labels as an STL surface
    python_name: napari_segscope.widgets.writers:write_stl_layer
  - id: napari-segscope.write_geojson
    title: Save labels as GeoJSON
    python_name: napari_segscope.widgets.writers:write_geojson_layer
  - id: napari-segscope.write_rois
    title: Save labels as ImageJ's ROIs
    python_name: napari_segscope.widgets.writers:write_rois_layer
  - id: napari-segscope.write_image
    title: Save an image as NIfTI
    python_name: napari_segscope.widgets.writers:write_image_layer
  widgets:
  - command: napari-segscope.start
    display_name: Start
    tabify: true
  - command: napari-segscope.annotate
    display_name: Annotate
    tabify: true
  - command: napari-segscope.refine
    display_name: Refine
    tabify: true
  - command: napari-segscope.compare
    display_name: Compare methods
    tabify: true
  - command: napari-segscope.batch
    display_name: Batch
    tabify: true
  - command: napari-segscope.review
    display_name: Review
    tabify: true
  - command: napari-segscope.measure
    display_name: Measure
    tabify: true
  - command: napari-segscope.cells_and_spots
    display_name: Cells and spots
    tabify: true
  - command: napari-segscope.surface
    display_name: Surface in 3D
    tabify: true
  - command: napari-segscope.views
    display_name: Three views
    tabify: true
  - command: napari-segscope.inspect
    display_name: Inspect
    tabify: true
  - command: napari-segscope.orientation
    display_name: Orientation
    tabify: false
  - command: napari-segscope.resample
    display_name: Resample
    tabify: true
  - command: napari-segscope.register
    display_name: Register
    tabify: true
  - command: napari-segscope.add_noise
    display_name: Add noise
    tabify: true
  - command: napari-segscope.score_dab
    display_name: Score a DAB stain
    tabify: true
  - command: napari-segscope.grow_cells
    display_name: Grow nuclei into cells
    tabify: true
  - command: napari-segscope.tissue
    display_name: Brain tissue
    tabify: true
  - command: napari-segscope.nuclei
    display_name: Find nuclei
    tabify: true
  - command: napari-segscope.objects
    display_name: Find objects
    tabify: true
  - command: napari-segscope.cells
    display_name: Find cells from walls
    tabify: true
  - command: napari-segscope.threshold
    display_name: Threshold
    tabify: true
  - command: napari-segscope.kmeans
    display_name: K-means
    tabify: true
  - command: napari-segscope.gaussian_mixture
    display_name: Gaussian mixture
    tabify: true
  - command: napari-segscope.student_t_mixture
    display_name: Student t mixture
    tabify: true
  - command: napari-segscope.dirichlet_mixture
    display_name: Dirichlet mixture
    tabify: true
  - command: napari-segscope.fcm
    display_name: Fuzzy c-means
    tabify: true
  - command: napari-segscope.fgfcm
    display_name: Filtered FCM
    tabify: true
  - command: napari-segscope.csi_fcm
    display_name: Size-insensitive FCM
    tabify: true
  - command: napari-segscope.siib_fcm
    display_name: Integrity-based FCM
    tabify: true
  - command: napari-segscope.fast_fcm
    display_name: Fast FCM
    tabify: true
  - command: napari-segscope.hmrf_fcm
    display_name: HMRF FCM
    tabify: true
  - command: napari-segscope.local_fcm
    display_name: Local FCM
    tabify: true
  - command: napari-segscope.region_fcm
    display_name: Region FCM
    tabify: true
  - command: napari-segscope.slic
    display_name: SLIC
    tabify: true
  - command: napari-segscope.slico
    display_name: SLICO
    tabify: true
  - command: napari-segscope.lsc
    display_name: Linear spectral clustering
    tabify: true
  - command: napari-segscope.adaptive_slic
    display_name: Adaptive SLIC
    tabify: true
  - command: napari-segscope.mean_shift
    display_name: Mean shift
    tabify: true
  - command: napari-segscope.spots
    display_name: Find spots
    tabify: true
  - command: napari-segscope.brain_mask
    display_name: Brain mask
    tabify: true
  - command: napari-segscope.structures
    display_name: Brain structures
    tabify: true
  - command: napari-segscope.lesions
    display_name: Brain lesions
    tabify: true
  - command: napari-segscope.classify
    display_name: Label with a model
    tabify: true
  - command: napari-segscope.evaluate
    display_name: Evaluate
    tabify: true
  - command: napari-segscope.dice
    display_name: Dice
    tabify: true
  - command: napari-segscope.jaccard
    display_name: Jaccard
    tabify: true
  - command: napari-segscope.precision
    display_name: Precision
    tabify: true
  - command: napari-segscope.recall
    display_name: Recall
    tabify: true
  - command: napari-segscope.f_value
    display_name: F-value
    tabify: true
  - command: napari-segscope.g_mean
    display_name: G-mean
    tabify: true
  - command: napari-segscope.accuracy
    display_name: Accuracy
    tabify: true
  - command: napari-segscope.misclassification_error
    display_name: Misclassification error
    tabify: true
  - command: napari-segscope.object_f1
    display_name: Object F1
    tabify: true
  - command: napari-segscope.panoptic_quality
    display_name: Panoptic quality
    tabify: true
  - command: napari-segscope.hausdorff
    display_name: Hausdorff distance
    tabify: true
  - command: napari-segscope.average_surface_distance
    display_name: Average surface distance
    tabify: true
  - command: napari-segscope.surface_dice
    display_name: Surface Dice
    tabify: true
  - command: napari-segscope.boundary_displacement_error
    display_name: Boundary displacement error
    tabify: true
  - command: napari-segscope.boundary_recall
    display_name: Boundary recall
    tabify: true
  - command: napari-segscope.rand_index
    display_name: Rand index
    tabify: true
  - command: napari-segscope.variation_of_information
    display_name: Variation of information
    tabify: true
  - command: napari-segscope.global_consistency_error
    display_name: Global consistency error
    tabify: true
  - command: napari-segscope.covering
    display_name: Covering
    tabify: true
  - command: napari-segscope.undersegmentation_error
    display_name: Undersegmentation error
    tabify: true
  - command: napari-segscope.achievable_accuracy
    display_name: Achievable accuracy
    tabify: true
  - command: napari-segscope.nonuniformity
    display_name: Non-uniformity
    tabify: true
  - command: napari-segscope.liu_yang_f
    display_name: Liu-Yang F
    tabify: true
  - command: napari-segscope.borsotti_q
    display_name: Borsotti Q
    tabify: true
  - command: napari-segscope.region_entropy
    display_name: Region entropy
    tabify: true
  - command: napari-segscope.ssim
    display_name: Structural similarity
    tabify: true
  - command: napari-segscope.snr
    display_name: Signal-to-noise ratio
    tabify: true
  - command: napari-segscope.agreement
    display_name: Agreement
    tabify: true
  - command: napari-segscope.consensus
    display_name: Consensus
    tabify: true
  sample_data:
  - command: napari-segscope.head_phantom
    key: head_phantom
    display_name: Head phantom (3D)
  - command: napari-segscope.lesion_phantom
    key: lesion_phantom
    display_name: FLAIR with lesions (3D)
  - command: napari-segscope.brain_phantom
    key: brain_phantom
    display_name: Brain phantom (3D)
  - command: napari-segscope.four_class_phantom
    key: four_class_phantom
    display_name: Four-class phantom
  - command: napari-segscope.cracked_tile
    key: cracked_tile
    display_name: Cracked tile
  - command: napari-segscope.nuclei_phantom
    key: nuclei_phantom
    display_name: Nuclei
  readers:
  - command: napari-segscope.read
    filename_patterns:
    - '*.nii'
    - '*.nii.gz'
    - '*.hdr'
    - '*.img'
    - '*.hdr.gz'
    - '*.img.gz'
    - '*.mnc'
    - '*.mnc.gz'
    - '*.mgz'
    - '*.mgh'
    - '*.nrrd'
    - '*.nhdr'
    - '*.mha'
    - '*.mhd'
    - '*.dcm'
    - '*.dicom'
    - '*.ima'
    - '*.tif'
    - '*.tiff'
    - '*.btf'
    - '*.tf8'
    - '*.svs'
    - '*.ndpi'
    - '*.scn'
    - '*.bif'
    - '*.qptiff'
    - '*.geojson'
    - '*.geojson.gz'
    - '*.geojson.zip'
    - '*.roi'
    - '*.zip'
    - '*.json'
    - '*.json.gz'
    - '*.jpg'
    - '*.jpeg'
    - '*_labels.png'
    - '*_tissue.png'
    - '*_nuclei.png'
    - '*_objects.png'
    - '*_cells.png'
    - '*_threshold.png'
    - '*_kmeans.png'
    - '*_gaussian_mixture.png'
    - '*_student_t_mixture.png'
    - '*_dirichlet_mixture.png'
    - '*_fcm.png'
    - '*_fgfcm.png'
    - '*_csi_fcm.png'
    - '*_siib_fcm.png'
    - '*_fast_fcm.png'
    - '*_hmrf_fcm.png'
    - '*_local_fcm.png'
    - '*_region_fcm.png'
    - '*_slic.png'
    - '*_slico.png'
    - '*_lsc.png'
    - '*_adaptive_slic.png'
    - '*_mean_shift.png'
    - '*_spots.png'
    - '*_brain_mask.png'
    - '*_structures.png'
    - '*_lesions.png'
    - '*_classify.png'
    - '[0-9]'
    - '[!.][0-9]'
    - '[!.][!.][0-9]'
    - '[!.][!.][!.][0-9]'
    - '[!.][!.][!.][!.][0-9]'
    - '[!.][!.][!.][!.][!.][0-9]'
    - '[!.][!.][!.][!.][!.][!.][0-9]'
    - '[!.][!.][!.][!.][!.][!.][!.][0-9]'
    - '*[!.][!.][!.][0-9][0-9]'
    - '*[0-9].[0-9]'
    - '*[0-9].[0-9][0-9]'
    - '*[0-9].[0-9][0-9][0-9]'
    - '*[0-9].[0-9][0-9][0-9][0-9]'
    - '*.[0-9][0-9][0-9]'
    - '*.??dc.*[0-9]'
    - '[!.g-z][!.g-z][!.g-z][!.g-z][!.g-z][!.g-z][!.g-z][!.g-z]'
    - dicomdir
    accepts_directories: true
  writers:
  - command: napari-segscope.write_labels
    display_name: Labels
    layer_types:
    - labels
    filename_extensions:
    - .nii.gz
    - .nii
    - .nrrd
    - .tif
    - .tiff
    - .png
    - .zarr
  - command: napari-segscope.write_seg
    display_name: DICOM SEG, with patient and study identity
    layer_types:
    - labels
    filename_extensions:
    - .dcm
  - command: napari-segscope.write_stl
    display_name: STL surface
    layer_types:
    - labels
    filename_extensions:
    - .stl
  - command: napari-segscope.write_geojson
    display_name: GeoJSON for QuPath
    layer_types:
    - labels
    filename_extensions:
    - .geojson
  - command: napari-segscope.write_rois
    display_name: ImageJ ROIs
    layer_types:
    - labels
    filename_extensions:
    - .zip
  - command: napari-segscope.write_image
    display_name: Image
    layer_types:
    - image
    filename_extensions:
    - .nii
    - .nii.gz
  submenus:
  - id: napari-segscope/prepare_and_refine
    label: Prepare and refine
  - id: napari-segscope/tissue_and_objects
    label: Tissue and objects
  - id: napari-segscope/thresholds_and_mixtures
    label: Thresholds and mixtures
  - id: napari-segscope/fuzzy_c-means
    label: Fuzzy c-means
  - id: napari-segscope/regions
    label: Regions
  - id: napari-segscope/superpixels
    label: Superpixels
  - id: napari-segscope/overlap
    label: Overlap
  - id: napari-segscope/boundaries
    label: Boundaries
  - id: napari-segscope/partitions
    label: Partitions
  - id: napari-segscope/from_the_image
    label: From the image
  menus:
    napari/layers/segment:
    - command: napari-segscope.start
    - command: napari-segscope.annotate
    - command: napari-segscope.refine
    - command: napari-segscope.compare
    - command: napari-segscope.batch
    - command: napari-segscope.review
    - submenu: napari-segscope/prepare_and_refine
    - submenu: napari-segscope/tissue_and_objects
    - submenu: napari-segscope/thresholds_and_mixtures
    - submenu: napari-segscope/fuzzy_c-means
    - submenu: napari-segscope/regions
    - submenu: napari-segscope/superpixels
    napari/layers/measure:
    - command: napari-segscope.measure
    - command: napari-segscope.cells_and_spots
    - command: napari-segscope.surface
    - command: napari-segscope.pixel_size
    - command: napari-segscope.views
    - command: napari-segscope.inspect
    - command: napari-segscope.orientation
    - command: napari-segscope.evaluate
    - submenu: napari-segscope/overlap
    - submenu: napari-segscope/boundaries
    - submenu: napari-segscope/partitions
    - submenu: napari-segscope/from_the_image
    - command: napari-segscope.agreement
    - command: napari-segscope.consensus
    napari-segscope/prepare_and_refine:
    - command: napari-segscope.resample
    - command: napari-segscope.register
    - command: napari-segscope.add_noise
    - command: napari-segscope.score_dab
    - command: napari-segscope.remove_small
    - command: napari-segscope.keep_largest
    - command: napari-segscope.keep_clicked
    - command: napari-segscope.fill_holes
    - command: napari-segscope.smooth
    - command: napari-segscope.expand
    - command: napari-segscope.clear_border
    - command: napari-segscope.split_touching
    - command: napari-segscope.filter_objects
    - command: napari-segscope.interpolate_slices
    - command: napari-segscope.grow_cells
    napari-segscope/tissue_and_objects:
    - command: napari-segscope.tissue
    - command: napari-segscope.nuclei
    - command: napari-segscope.objects
    - command: napari-segscope.cells
    - command: napari-segscope.spots
    - command: napari-segscope.brain_mask
    - command: napari-segscope.structures
    - command: napari-segscope.lesions
    - command: napari-segscope.classify
    napari-segscope/thresholds_and_mixtures:
    - command: napari-segscope.threshold
    - command: napari-segscope.kmeans
    - command: napari-segscope.gaussian_mixture
    - command: napari-segscope.student_t_mixture
    - command: napari-segscope.dirichlet_mixture
    napari-segscope/fuzzy_c-means:
    - command: napari-segscope.fcm
    - command: napari-segscope.fgfcm
    - command: napari-segscope.csi_fcm
    - command: napari-segscope.siib_fcm
    - command: napari-segscope.fast_fcm
    napari-segscope/regions:
    - command: napari-segscope.hmrf_fcm
    - command: napari-segscope.local_fcm
    - command: napari-segscope.region_fcm
    napari-segscope/superpixels:
    - command: napari-segscope.slic
    - command: napari-segscope.slico
    - command: napari-segscope.lsc
    - command: napari-segscope.adaptive_slic
    - command: napari-segscope.mean_shift
    napari-segscope/overlap:
    - command: napari-segscope.dice
    - command: napari-segscope.jaccard
    - command: napari-segscope.precision
    - command: napari-segscope.recall
    - command: napari-segscope.f_value
    - command: napari-segscope.g_mean
    - command: napari-segscope.accuracy
    - command: napari-segscope.misclassification_error
    - command: napari-segscope.object_f1
    - command: napari-segscope.panoptic_quality
    napari-segscope/boundaries:
    - command: napari-segscope.hausdorff
    - command: napari-segscope.average_surface_distance
    - command: napari-segscope.surface_dice
    - command: napari-segscope.boundary_displacement_error
    - command: napari-segscope.boundary_recall
    napari-segscope/partitions:
    - command: napari-segscope.rand_index
    - command: napari-segscope.variation_of_information
    - command: napari-segscope.global_consistency_error
    - command: napari-segscope.covering
    - command: napari-segscope.undersegmentation_error
    - command: napari-segscope.achievable_accuracy
    napari-segscope/from_the_image:
    - command: napari-segscope.nonuniformity
    - command: napari-segscope.liu_yang_f
    - command: napari-segscope.borsotti_q
    - command: napari-segscope.region_entropy
    - command: napari-segscope.ssim
    - command: napari-segscope.snr
