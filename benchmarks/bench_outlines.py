"""Outlines for QuPath and ImageJ, against GDAL's, through rasterio."""

import json
import tempfile
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import seconds, table
from napari_segscope import io
from napari_segscope.core import lazy
from support import datasets

CROP = 512


@cache
def crops():
    files = sorted(datasets.folder("cells/monuseg").glob("*_label*"))
    return [io.read(file).data.astype(np.int32) for file in files]


def nuclei_in(box):
    """A box of an endless plane of MoNuSeg's labels. Nuclei lie across the seams of any tiling."""
    rows, columns = (np.arange(side.start, side.stop) + 200 for side in box)
    labels = np.zeros((len(rows), len(columns)), np.int32)
    for row in np.unique(rows // CROP):
        for column in np.unique(columns // CROP):
            own = np.ix_(rows // CROP == row, columns // CROP == column)
            crop = crops()[(3 * row + column) % len(crops())]
            part = crop[np.ix_(rows[own[0].ravel()] % CROP, columns[own[1].ravel()] % CROP)]
            labels[own] = np.where(part, part + 2000 * (100 * row + column), 0)
    return labels


def gdal_export(path, labels):
    import rasterio.features

    features = [
        {"type": "Feature", "geometry": shape, "properties": {"label": label}}
        for shape, label in rasterio.features.shapes(labels, labels != 0)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def gdal_import(path, shape):
    import rasterio.features

    features = json.loads(path.read_text())["features"]
    pairs = ((each["geometry"], each["properties"]["measurements"]["label"]) for each in features)
    return rasterio.features.rasterize(pairs, shape, dtype=np.int32)


def speed_row(side, folder):
    labels = nuclei_in((slice(0, side),) * 2)
    image = io.Scan.picture(labels, (1.0, 1.0))
    geojson = folder / "a.geojson"
    io.write_labels(geojson, labels, kind="objects")
    return {
        "Megapixels": round(labels.size / 1e6),
        "Nuclei": len(np.unique(labels)) - 1,
        "Write GeoJSON (s)": seconds(lambda: io.write_labels(geojson, labels, kind="objects")),
        "GDAL writes (s)": seconds(lambda: gdal_export(folder / "b.geojson", labels)),
        "Write ROIs (s)": seconds(
            lambda: io.write_labels(folder / "a.zip", labels, kind="objects")
        ),
        "Read GeoJSON (s)": seconds(lambda: io.read_aligned(geojson, image)),
        "GDAL reads (s)": seconds(lambda: gdal_import(geojson, labels.shape)),
        "Pixels that differ": int((io.read_aligned(geojson, image) != labels).sum()),
        "As GDAL fills it": int((gdal_import(geojson, labels.shape) != labels).sum()),
    }


@table(timed=True)
def speed():
    """Saving and opening outlines.

    The peer is GDAL, through rasterio and `json`. The last two columns count the pixels that differ
    after our file is filled again.
    """
    with tempfile.TemporaryDirectory() as folder:
        for side in (1000, 3162, 10000):
            yield speed_row(side, Path(folder))


@table(timed=True)
def memory():
    """Memory for saving outlines.

    The labels are a dask array, saved as GeoJSON. The peak is what Python and NumPy allocate.
    """
    with tempfile.TemporaryDirectory() as folder:
        for side in (6325, 20000):
            labels = lazy.lazy_array(nuclei_in, (side, side), np.int32, (1024, 1024))
            path = Path(folder, "a.geojson")
            tracemalloc.start()
            io.write_labels(path, labels, kind="objects")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield {
                "Megapixels": round(labels.size / 1e6),
                "File (MB)": round(path.stat().st_size / 1e6),
                "Peak (MB)": round(peak / 1e6),
            }
