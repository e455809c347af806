"""The images in a file or a Zarr store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from napari_segscope.core.errors import SegscopeError
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats, zarr_store
from napari_segscope.io.classes import read_classes
from napari_segscope.io.errors import explain_errors, library_error, require_present
from napari_segscope.io.source import Source


@dataclass(frozen=True)
class FileSource(Source):
    """Any source but a DICOM series."""

    @property
    def part(self) -> str:
        """Which image of its file it is, unless the first."""
        return str(self.number) if self.number and self.path.is_file() else ""

    def read_layers(self) -> list[Scan]:
        """Read the pixels: one `Scan`, or several where segments overlap."""
        try:
            return self._read()
        except SegscopeError as error:
            if self.is_private:
                raise SegscopeError(self.without_names(str(error))) from None
            raise

    def _read(self) -> list[Scan]:
        require_present(self.path)
        suffix = ".zarr" if formats.is_zarr(self.path) else formats.suffix_of(self.path)
        if suffix in ("", *formats.DICOM):
            raise import_reader("dicom.grouping", self.path).no_image(self.path)
        reader = import_reader(formats.module_for(suffix), self.path)
        with explain_errors(self.path):
            which = [self.number or 0] if suffix in formats.WITH_SEVERAL_IMAGES else []
            layers: list[Scan] = reader.read(self.path, *which)
        if len(layers) == 1 and (classes := read_classes(self.path)):
            layers = [replace(layers[0], classes=classes, is_labels=True)]
        return self.named(layers)

    def attached(self) -> list[Source]:
        """The labels that are stored with an OME-Zarr image."""
        with explain_errors(self.path):
            inner = zarr_store.labels_of(self.path) if self.path.is_dir() else []
        return [FileSource(f"{self.name}_{each.name}", each, (), None, each.name) for each in inner]


@dataclass(frozen=True)
class OutlineSource(Source):
    """QuPath's or ImageJ's outlines. They are labels, and never an image."""

    def read_layers(self) -> list[Scan]:
        """Its detections, their nuclei and its annotations, as far as it has them."""
        with self._naming_no_files():
            layers: list[Scan] = import_reader("outlines.reading", self.path).read_layers(
                self.path, self.name
            )
        return layers

    def read(self, layer: str | None = None, like: Scan | None = None) -> Scan:
        """The first of those or the one that is named, alone or on the grid of its image."""
        reading = import_reader("outlines.reading", self.path)
        with self._naming_no_files():
            scan: Scan = reading.read_layer(self.path, self.name, layer, like)
        return scan

    @contextmanager
    def _naming_no_files(self) -> Iterator[None]:
        try:
            yield
        except SegscopeError as error:
            raise SegscopeError(self.without_names(str(error))) from None


def file_sources(path: Path) -> list[Source]:
    """A source for each image of a file or store, without its `files`. No pixel is read."""
    if formats.outline_format(path):
        return [OutlineSource(formats.stem_of(path), path, ())]
    whole = FileSource(_name(path), path, ())
    with explain_errors(path):
        if path.is_dir() and formats.is_zarr(path):
            inner = zarr_store.images_under(path)
            if len(inner) == 1:
                return [replace(whole, path=inner[0])]
            return [
                FileSource(_name(each, path), each, (), number, each.relative_to(path).as_posix())
                for number, each in enumerate(inner)
            ] or [whole]
        suffix = formats.suffix_of(path)
        titles = []
        if suffix in formats.WITH_SEVERAL_IMAGES:
            titles = import_reader(formats.module_for(suffix), path).titles(path)
    return [
        FileSource(f"{whole.name}_{number}", path, (), number, title)
        for number, title in enumerate(titles if len(titles) > 1 else ())
    ] or [whole]


def import_reader(module: str, path: Path) -> ModuleType:
    """Readers are slow to import, so each waits for its first file."""
    try:
        return import_module(f"{__package__}.{module}")
    except Exception as error:  # a broken binary raises more than ImportError
        raise library_error(path, error) from error


def _name(path: Path, store: Path | None = None) -> str:
    """That of a file; or of a store and the way into it, as `plate_A_1_0`."""
    store = next((each for each in path.parents if formats.suffix_of(each) in formats.ZARR), store)
    if store is None or formats.suffix_of(path):
        return formats.stem_of(path)
    inside = (part for part in path.relative_to(store).parts if part != zarr_store.LABELS)
    return "_".join([formats.stem_of(store), *inside])
