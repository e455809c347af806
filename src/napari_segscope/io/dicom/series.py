"""`Series`: a DICOM series that was found. pydicom is slow to import, so only reading loads it."""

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
    """A file that may belong to the series, but whose header is truncated."""
    uid: str = field(default="", repr=False)
    segmented_uids: tuple[str, ...] | None = field(default=None, repr=False)
    """For a DICOM SEG, the UIDs of the series that it segments. None for images."""
    study_uid: str = field(default="", repr=False)
    """The UID of the study that the series belongs to."""
    neutral_name: str = ""
    """A name that takes nothing from folder or file names, except a BIDS subject label."""
    shortfall: str = field(default="", repr=False)
    """A phrase such as "starts at image number 5" if slices seem to be missing, or else empty."""

    @property
    def anchor(self) -> Path:
        """The first file. A series may share its folder, and its name depends on other series."""
        return min(self.files).resolve()

    @property
    def title(self) -> str:
        """The text under which the series is listed for the user."""
        count = f"{len(self.files)} {'file' if len(self.files) == 1 else 'files'}"
        number = "" if self.number is None else f"{self.number}: "
        return f"{number}{self.description or 'no description'} ({count}, {self.name})"

    @property
    def keys(self) -> tuple[str, ...]:
        """The numbers and names by which the user may choose the series."""
        series = f"series{self.number}"
        after_path = f"{formats.stem_of(self.path)}_{series}"
        return str(self.number), self.description, self.name, series, after_path

    def read_layers(self) -> list[Scan]:
        """Read the pixels: one `Scan`, or several where segments overlap."""
        try:
            if self.broken:
                raise damaged_error(self.broken)
            if self.segmented_uids is None:
                from napari_segscope.io.dicom.pixels import read_files

                scan = read_files(self.files, self.name)
                self._note_what_is_missing(scan)
                return self.named([link_to_series(scan, self, self.uid, self.study_uid)])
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
