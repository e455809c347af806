"""A DICOM series that has been found. Knowing of one does not load pydicom, which is slow to."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.dicom.links import link_to_series
from napari_segscope.io.errors import damaged_error, explain_errors
from napari_segscope.io.source import Source


@dataclass(frozen=True)
class Series(Source):
    """The files that make one volume, or one series of volumes."""

    broken: Path | None = None
    """A file that may belong here but whose header is cut short."""
    uid: str = field(default="", repr=False)
    labelled: tuple[str, ...] | None = field(default=None, repr=False)
    """Of a DICOM SEG: the UIDs of the series that it was made on."""
    exam: str = field(default="", repr=False)
    """The UID of the study that it was acquired in."""
    neutral_name: str = ""
    """Its name without that of any folder or file, but for a BIDS subject label."""
    shortfall: str = field(default="", repr=False)
    """Why its headers suggest that slices are missing at an end, as the end of a sentence."""

    @property
    def anchor(self) -> Path:
        """It may share its folder, and its name depends on the others that were found."""
        return min(self.files).resolve()

    @property
    def title(self) -> str:
        """How the series is offered to a person."""
        count = f"{len(self.files)} {'file' if len(self.files) == 1 else 'files'}"
        number = "" if self.number is None else f"{self.number}: "
        return f"{number}{self.description or 'no description'} ({count}, {self.name})"

    @property
    def keys(self) -> tuple[str, ...]:
        """What a person may choose it by."""
        series = f"series{self.number}"
        after_path = f"{formats.stem_of(self.path)}_{series}"
        return str(self.number), self.description, self.name, series, after_path

    def read_layers(self) -> list[Scan]:
        """Read the pixels: one `Scan`, or several where segments overlap."""
        try:
            if self.broken:
                raise damaged_error(self.broken)
            if self.labelled is None:
                from napari_segscope.io.dicom.pixels import read_files

                scan = read_files(self.files, self.name)
                self._note_what_is_missing(scan)
                return self.named([link_to_series(scan, self, self.uid, self.exam)])
            with explain_errors(self.files[0]):
                from napari_segscope.io.dicom import segmentation

                return self.named(segmentation.read(self.files[0]))
        except SegscopeError as error:
            raise SegscopeError(self.without_names(str(error))) from None

    def _note_what_is_missing(self, scan: Scan) -> None:
        from napari_segscope.io.dicom.siblings import has_other_slices

        is_named_slice = self.path.is_file() and scan.kind == "scan" and scan.shape[:-2] == (1,)
        if is_named_slice and self.uid and has_other_slices(self.path, self.uid):
            note(
                f"{self.name} is one slice of a series, and was read alone; give its folder to "
                "measure volumes."
            )
        elif self.shortfall:
            note(
                f"{self.name} {self.shortfall}, so its first or last slices may be missing; copy "
                "the whole series again."
            )
