"""The fields of the record that a study stores for each input. Their names are the file format.

A digest is a hash of content. A stamp is a hash of the sizes, times and inodes of files, which
shows a change without reading them. Review is the widget in which people correct labels.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from napari_segscope import io
from napari_segscope.io.digests import digest_of_files, stamp_of_files


class HeadFacts(BaseModel):
    """A method's findings about a head that cannot be measured from the labels."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    contrast: str | None = None
    voxel_mm: tuple[float, ...] = ()
    figures: dict[str, float] = {}
    """Values from the method's report, such as `atlas_fit`."""


class Partner(BaseModel):
    """A file from another scan of the session. Its fields mean the same as in `Record`."""

    model_config = ConfigDict(frozen=True)

    source: str
    trail: list[str]
    content: str


class KeptResult(BaseModel):
    """One of the named results that a recipe keeps beside its labels."""

    model_config = ConfigDict(frozen=True)

    output: str
    written: str
    """The digest of the result's file as the batch wrote it."""
    content: str
    """The digest of the image from which the result was made."""
    made_from: list[str] = []
    """The names of the results from which this result was made."""


class Record(BaseModel):
    """Everything that is stored about one input and its labels.

    A record never holds the input's path, which may name a patient. It identifies locations and
    contents by their digests.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[2] = 2
    source: str
    """The digest of the input's location. It is empty in a record that had to be rebuilt."""
    output: str
    """The path of the labels file, relative to the output folder."""
    recipe: str = ""
    """The digest of the recipe that made the labels."""
    job: str = ""
    """The digest of the recipe, version and inputs. It is empty until the output is complete."""
    written: str = ""
    """The digest of the labels' file as a batch wrote it, or as Review first found it."""
    version: str = ""
    """The version of napari-segscope that made the labels."""
    method: str = ""
    trail: list[str] = []
    """A short hash of each name on the path to the input, by which the input can be found."""
    is_site: bool = False
    """Whether the input has one file for each channel. Its location is that of the first file."""
    content: str = ""
    """The digest of the image that the labels are for, if that is known."""
    size: int | None = None
    """The image's size in bytes, which rules out most other files without reading them."""
    stamp: str = ""
    """The stamp of the image's files when they last had this content."""
    given: list[str] = []
    """The roles of the other files that the recipe was given, such as "mask" and "channel"."""
    partners: dict[str, Partner] = {}
    """The lesions or the T1 that the recipe was given, by their role."""
    kept: dict[str, KeptResult] = {}
    """The recipe's other results, by their names."""
    result_name: str = ""
    """The recipe's name for the labels themselves, such as "cells"."""
    made_from: list[str] = []
    """The names of the results that went into the labels."""
    stack_axis: int | None = None
    """The axis whose slices the recipe segmented one by one."""
    is_by_hand: bool = False
    """Whether a reviewer or another program made the labels. No batch replaces such labels."""
    is_private: bool = False
    """Whether the name of the labels file may name a patient, and so stays out of the tables."""
    warnings: list[str] | None = None
    """The method's notes, or None if they were not recorded."""
    failure: str = ""
    """The reason why the last attempt gave no labels."""
    measured: str = ""
    """The digest of the labels and their classes that `rows` describe."""
    is_partial: bool = False
    """Whether the rows come from corrected labels alone, and lack what needs the method's run."""
    named: dict[int, str] = {}
    """The class names that the method gave."""
    rows: list[dict[str, Any]] = []
    """The input's rows in the study's main table."""
    objects: str | None = None
    """CSV text with a row for each object. It is empty for labels that are not objects, and None if
    the labels have not been measured for objects yet."""
    objects_file: str = ""
    """For a slide, the file with the objects' rows. `objects` then holds only the headings."""
    quality: dict[str, float] | None = None
    """The figures of `study.quality`, once they are measured."""
    head: HeadFacts | None = None
    """The findings of a method for heads. Earlier releases did not record them."""
    thumbnail: str = ""
    """A PNG image, encoded in base 64."""

    @property
    def outputs(self) -> list[str]:
        """The files of the labels and of the extra results."""
        return [self.output, *(each.output for each in self.kept.values())]


def content_of(source: io.Source) -> str:
    """Return the digest of every byte of an input, for a record's `content`."""
    return digest_of_files(source.files) + source.part


def size_of(source: io.Source) -> int:
    """Return the size of an input's files in bytes, for a record's `size`."""
    return sum(file.stat().st_size for file in source.files if file.exists())


def stamp_of(source: io.Source) -> str:
    """Return a value that changes when an input's files are written, for a record's `stamp`."""
    return stamp_of_files(source.files) + source.part
