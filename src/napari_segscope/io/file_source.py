"""The sources for files and Zarr stores, which pass each format on to its reader."""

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
    """One image of a file or a Zarr store. DICOM and outlines have their own sources."""

    @property
    def part(self) -> str:
        """The number of the image within its file, or "" for the first."""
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
            image_number = [self.number or 0] if suffix in formats.WITH_SEVERAL_IMAGES else []
            layers: list[Scan] = reader.read(self.path, *image_number)
        classes = read_classes(self.path) if len(layers) == 1 else {}
        if classes:
            layers = [replace(layers[0], classes=classes, is_labels=True)]
        return self.named(layers)

    def attached(self) -> list[Source]:
        """Return the labels that are stored with an OME-Zarr image."""
        with explain_errors(self.path):
            inner = zarr_store.labels_of(self.path) if self.path.is_dir() else []
        return [FileSource(f"{self.name}_{each.name}", each, (), None, each.name) for each in inner]


@dataclass(frozen=True)
class OutlineSource(Source):
    """A file of QuPath's or ImageJ's outlines. It always holds labels, and never an image."""

    def read_layers(self) -> list[Scan]:
        """Read the file's detections, their nuclei and its annotations, where it has them."""
        with self._hiding_private_names():
            layers: list[Scan] = import_reader("outlines.reading", self.path).read_layers(
                self.path, self.name
            )
        return layers

    def read(self, layer: str | None = None, like: Scan | None = None) -> Scan:
        """Read the named layer, or else the first. With `like`, fill it on that image's grid."""
        reading = import_reader("outlines.reading", self.path)
        with self._hiding_private_names():
            scan: Scan = reading.read_layer(self.path, self.name, layer, like)
        return scan

    @contextmanager
    def _hiding_private_names(self) -> Iterator[None]:
        """Remove the names of private files from any error that the block raises."""
        try:
            yield
        except SegscopeError as error:
            raise SegscopeError(self.without_names(str(error))) from None


def file_sources(path: Path) -> list[Source]:
    """Return a source for each image of a file or store, without `files`. No pixel is read."""
    if formats.outline_format(path):
        return [OutlineSource(formats.stem_of(path), path, ())]
    whole = FileSource(_name(path), path, ())
    with explain_errors(path):
        if path.is_dir() and formats.is_zarr(path):
            inner = zarr_store.images_under(path)
            if len(inner) <= 1:
                return [replace(whole, path=inner[0]) if inner else whole]
            return [
                FileSource(_name(each, path), each, (), number, each.relative_to(path).as_posix())
                for number, each in enumerate(inner)
            ]
        suffix = formats.suffix_of(path)
        titles = []
        if suffix in formats.WITH_SEVERAL_IMAGES:
            titles = import_reader(formats.module_for(suffix), path).titles(path)
    if len(titles) <= 1:
        return [whole]
    return [
        FileSource(f"{whole.name}_{number}", path, (), number, title)
        for number, title in enumerate(titles)
    ]


def import_reader(module: str, path: Path) -> ModuleType:
    """Import a module of `io`. Readers are slow to import, so each waits for its first file."""
    try:
        return import_module(f"{__package__}.{module}")
    # A broken binary library can raise other errors than ImportError.
    except Exception as error:
        raise library_error(path, error) from error


def _name(path: Path, store: Path | None = None) -> str:
    """Return a file's name, or a store's name with the path inside it, such as `plate_A_1_0`."""
    if formats.suffix_of(path):
        return formats.stem_of(path)
    store = next((each for each in path.parents if formats.suffix_of(each) in formats.ZARR), store)
    if store is None:
        return formats.stem_of(path)
    inside = (part for part in path.relative_to(store).parts if part != zarr_store.LABELS)
    return "_".join([formats.stem_of(store), *inside])
