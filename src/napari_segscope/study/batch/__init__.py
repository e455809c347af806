"""Running a recipe on files and folders.

`planning` makes a `Job` for each input. A job writes the labels and a `Record`, and `summary`
builds the tables from the records. The package uses these terms:

- An input is one image. Its NAME is the start of its output's name, `NAME_labels`.
- A site is one field of view that is stored as one file for each channel.
- A companion is a further file of an input. Its role says what it is for, such as "mask", or
  "truth" for a reference. A partner is a companion from another scan: lesions, or a T1.
- A record is what the output folder stores about one input. A verdict is what a reviewer decided
  about that input in Review, the widget for correcting and accepting labels.
- A digest is a hash of content. A stamp is a hash of files' sizes, times and inodes, which shows a
  change without reading the files.
- The folder `kept/` holds replaced labels that a person may have worked on.
"""

from napari_segscope.study.batch.inputs import place_of
from napari_segscope.study.batch.planning import Batch

__all__ = ["Batch", "place_of"]
