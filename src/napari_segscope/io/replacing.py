"""What a save of labels may replace: earlier labels, and nothing else.

No test of the pixels can tell every drawn image from labels, so a file that does not say which it
is stays as a copy.
"""

from contextlib import suppress
from itertools import count
from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note, noting
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats, zarr_store
from napari_segscope.io.atomic import atomic_copy
from napari_segscope.io.classes import read_classes
from napari_segscope.io.faults import explaining
from napari_segscope.io.guess import could_be_a_labelling, is_shaded, looks_like_labels
from napari_segscope.io.reading import sources_in


def labels_to_replace(path: Path, like: Scan) -> Scan | None:
    """The labels at `path`, or None if nothing is there. Anything else there is an error."""
    read_classes(path)  # descriptions that cannot be read must not be written over
    if not path.exists() or _is_empty(path):
        return None
    try:
        with explaining(path), noting():
            is_alone = not path.is_dir() or zarr_store.holds_one_image(path)
            found = sources_in(path) if is_alone else []
            layers = found[0].read_layers() if len(found) == 1 else []
    except SegscopeError as error:
        raise _refusal(path, "cannot be read as labels") from error
    if len(layers) != 1:
        raise _refusal(path, "holds several images, overlapping segments or other files")
    earlier = layers[0]
    with suppress(SegscopeError):
        earlier = one_channel(earlier)
    fits = looks_like_labels(earlier) or _are_bare_labels(earlier, path, like)
    if not fits or (not earlier.is_labels and is_shaded(earlier)):
        raise _refusal(path, "holds an image")
    return earlier


def keep_unless_marked(path: Path, earlier: Scan) -> None:
    """Copy a file that only looks like labels to `NAME.original`, before it is replaced."""
    if earlier.is_labels:
        return
    names = (f"{path.name}{f'.{number}' * (number > 1)}{formats.ORIGINAL}" for number in count(1))
    copy = next(each for each in map(path.with_name, names) if not each.exists())
    atomic_copy(path, copy)
    note(f"{path.name} came from another program, and is kept as {copy.name}.")


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.stat().st_size == 0


def _are_bare_labels(earlier: Scan, path: Path, like: Scan) -> bool:
    """Most programs do not mark labels. A drawn image looks the same, but it is `like` itself."""
    if not could_be_a_labelling(earlier, path.absolute().parent.name):
        return False
    if like.is_labels or earlier.shape != like.shape:
        return True
    shown = like if like.channel_axis is None else like.channels([0])
    return not (earlier.data == shown.data).all()


def _refusal(path: Path, reason: str) -> SegscopeError:
    return SegscopeError(
        f"{path.name} exists and {reason}, so it was not replaced; save under another name."
    )
