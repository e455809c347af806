"""Reading images and saving labels, against nibabel, tifffile and Pillow."""

import time
from itertools import count, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import tifffile
from PIL import Image

from benchmarks import slides
from benchmarks.harness import table
from napari_segscope import io, samples
from napari_segscope.core import lazy

_ROUNDS = 9


def _compare(ours, peer):
    """Return the best times of two functions, which take turns so that any load affects both."""
    times = np.empty((_ROUNDS, 2))
    for turn, which in np.ndindex(times.shape):
        start = time.perf_counter()
        (ours, peer)[which]()
        times[turn, which] = time.perf_counter() - start
    our_ms, peer_ms = 1000 * times.min(axis=0)
    return {"Ours (ms)": our_ms, "Peer (ms)": peer_ms, "Times as fast": peer_ms / our_ms}


def _head():
    """Return a 1 mm head and its tissue labels."""
    phantom = samples.brain_phantom()
    zoom = np.ones([round(step) for step in phantom.spacing], np.uint8)
    image = np.kron(phantom.image, zoom).astype(np.float32)
    return io.Scan.placed(image, np.eye(4)), np.kron(phantom.truth, zoom).astype(np.uint8)


def _nuclei(side):
    """Return a square image of nuclei and its labels, of the type that the methods return."""
    phantom = samples.nuclei_phantom()
    repeats = [-(-side // length) for length in phantom.truth.shape]
    image = np.tile(phantom.image, repeats)[:side, :side]
    image = (255 * (image - image.min()) / np.ptp(image)).astype(np.uint8)
    labels = np.tile(phantom.truth, repeats)[:side, :side].astype(np.int32)
    return io.Scan.picture(image, (1.0, 1.0)), labels


def _peer_saves(path, labels):
    if path.suffix == ".tif":
        tifffile.imwrite(path, labels, compression="zlib")
    else:
        nib.save(nib.Nifti1Image(labels, np.eye(4)), path)


def _saving_rows(folder, suffix, image, labels):
    new_paths = (folder / f"{number}{suffix}" for number in count())
    existing = folder / f"existing{suffix}"
    io.write_labels(existing, labels, like=image)
    for place, paths in (("new", new_paths), ("replaced", repeat(existing))):
        times = _compare(
            lambda paths=paths: io.write_labels(next(paths), labels, like=image),
            lambda: _peer_saves(folder / f"peer{suffix}", labels),
        )
        yield {"Labels": f"{labels.shape} as {suffix}", "File": place} | times


@table(timed=True)
def saving():
    """Saving labels.

    The peers are nibabel, and tifffile with zlib. They write the array as it is, in place. Ours
    chooses the smallest integer type, checks that it replaces no image, and flushes to the disk.
    """
    cases = [(".nii.gz", *_head()), (".tif", *_nuclei(512)), (".tif", *_nuclei(4096))]
    for case in cases:
        with TemporaryDirectory() as folder:
            yield from _saving_rows(Path(folder), *case)


@table(timed=True)
def reading():
    """Reading a file.

    The peers are nibabel, tifffile and Pillow. The region of the slide has 1000 x 1000 pixels and
    lies across nine JPEG tiles, which its peer reads through tifffile's Zarr store.
    """
    import zarr

    head, labels = _head()
    nuclei, _ = _nuclei(512)
    with TemporaryDirectory() as name:
        folder = Path(name)
        _peer_saves(folder / "labels.nii.gz", labels)
        _peer_saves(folder / "head.nii.gz", head.data)
        tifffile.imwrite(folder / "nuclei.tif", nuclei.data)
        Image.fromarray(nuclei.data).save(folder / "nuclei.png")
        peers = {
            ".gz": lambda path: np.asarray(nib.load(path).dataobj),
            ".tif": tifffile.imread,
            ".png": lambda path: np.asarray(Image.open(path)),
        }
        for path in sorted(folder.iterdir()):
            peer = peers[path.suffix]
            times = _compare(lambda p=path: io.read(p), lambda p=path, peer=peer: peer(p))
            yield {"File": path.name} | times

        slides.write_slide(folder / "slide.tif", 4608)
        ours = io.read(folder / "slide.tif").data
        theirs = zarr.open(tifffile.imread(folder / "slide.tif", aszarr=True, level=0), mode="r")
        box = np.s_[1000:2000, 1000:2000, 0:3]
        times = _compare(lambda: lazy.read_box(ours, box), lambda: theirs[box])
        yield {"File": "A region of a slide"} | times
        times = _compare(lambda: np.asarray(ours[box]), lambda: theirs[box])
        yield {"File": "The same, as a slice of our dask array"} | times
