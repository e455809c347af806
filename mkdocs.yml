site_name: napari-segscope
site_description: Segment an image without training data, score the result and correct it.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: indigo }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo }
hooks: [docs/scripts/pages.py]
exclude_docs: |
  scripts/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc: { permalink: true }
nav:
  - index.md
  - Jobs:
      - jobs/heads.md
      - jobs/lesions.md
      - jobs/tumour.md
      - jobs/nuclei.md
      - classes.md
      - jobs/cells.md
      - jobs/training.md
      - jobs/classifier.md
      - jobs/slide.md
  - Tools:
      - widgets.md
      - annotation.md
      - viewing.md
      - outline.md
      - refine.md
      - measure.md
      - evaluate.md
      - agreement.md
      - inspect.md
      - studies.md
      - review.md
  - Methods:
      - choosing.md
      - methods/tissue.md
      - methods/lesions.md
      - methods/nuclei.md
      - methods/objects.md
      - methods/classifier.md
      - methods/clustering.md
      - methods/superpixels.md
      - papers.md
  - Look up:
      - metrics.md
      - files.md
      - dicom.md
      - qupath-imagej.md
      - geometry.md
      - large-images.md
      - recipes.md
      - reference.md
  - Figures:
      - figures.md
      - figures/brain.md
      - figures/objects.md
      - figures/clustering.md
      - figures/superpixels.md
      - figures/metrics.md
      - figures/annotation.md
      - figures/volumes.md
      - figures/studies.md
      - figures/large-images.md
      - figures/speed.md
  - Develop:
      - architecture.md
      - contributing.md
      - credits.md
