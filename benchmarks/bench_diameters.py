"""The Feret diameter and the two axial diameters."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation
from skimage.measure import regionprops_table

from benchmarks.harness import seconds, table
from napari_segscope import io, measure
from napari_segscope.core.grid import Grid
from napari_segscope.measure.diameters import Sections, Slicing, diameter_columns
from napari_segscope.ndimage.label_runs import LabelRuns
from support.datasets import folder

DIAMETERS = ["longest_axial_diameter", "perpendicular_diameter", "feret_diameter"]


def nuclei(count=8000, cell=32):
    """An ellipse of random size and direction in each cell of a grid."""
    rng = np.random.default_rng(0)
    side = int(np.ceil(count**0.5))
    labels = np.zeros((side * cell, side * cell), np.int32)
    y, x = np.indices((cell, cell)) - cell / 2
    for index in range(count):
        angle = rng.uniform(0, np.pi)
        along = (y * np.cos(angle) + x * np.sin(angle)) / rng.uniform(9, 15)
        across = (x * np.cos(angle) - y * np.sin(angle)) / rng.uniform(6, 9)
        top, left = cell * np.array(divmod(index, side))
        labels[top : top + cell, left : left + cell][np.hypot(along, across) < 1] = index + 1
    return io.Scan.picture(labels, (1.0, 1.0))


def itk_feret(scan):
    image = sitk.GetImageFromArray(scan.data.astype(np.uint32))
    image.SetSpacing(scan.spacing[::-1])
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputeFeretDiameterOn()
    shapes.ComputePerimeterOff()
    shapes.Execute(image)
    return [shapes.GetFeretDiameter(label) for label in shapes.GetLabels()]


def timings(name, scan):
    labels = scan.data.astype(np.int32)
    grid = Grid.of(scan.shape, scan.spacing)
    frame = grid.fold(labels)[0]
    slicing = Slicing.of(grid, scan)

    def all_three():
        sections = Sections.of(frame, slicing)
        return sections.feret_diameters(), sections.axial_diameters()

    def scikit_image():
        return regionprops_table(labels, properties=["feret_diameter_max"], spacing=scan.spacing)

    runs = LabelRuns.of(frame)
    ours = seconds(all_three)
    itk = seconds(lambda: itk_feret(scan), 1, warm=False)
    # Its convex hull images of a 1 mm head take minutes.
    skimage = seconds(scikit_image, 1, warm=False) if labels.ndim == 2 else np.inf
    return {
        "Labels": name,
        "count": len(runs.ids),
        "three diameters (ms)": 1e3 * ours,
        "SimpleITK (ms)": 1e3 * itk,
        "scikit-image (ms)": 1e3 * skimage if np.isfinite(skimage) else "",
        "times as fast": min(itk, skimage) / ours,
        "whole table (ms)": 1e3 * seconds(lambda: measure.regions(scan)),
        "of which diameters (ms)": 1e3 * seconds(lambda: diameter_columns(frame, runs, slicing)),
    }


@table(timed=True)
def speed():
    """Speed of the diameters.

    The peers give only the Feret diameter. The nuclei are generated ellipses on 2880 x 2880 pixels,
    and the head is a model-labelled IXI scan at 2 mm.
    """
    yield timings("nuclei", nuclei())
    yield timings("head", io.read(min((folder() / "heads/ixi").glob("*_muse*"))))


@table(timed=False)
def ellipsoids():
    """Errors of the diameters, in mm.

    Each row has 30 randomly placed ellipsoids. Their axes are 30 to 50 and 15 to 28 mm in the axial
    plane, and 20 to 60 mm across it.
    """
    for spacing in (1, 1, 1), (3, 0.5, 0.5), (5, 1, 1):
        rng = np.random.default_rng(0)
        shape = np.round(np.array([70, 56, 56]) / spacing).astype(int)
        indices = np.indices(shape).reshape(3, -1).T - shape / 2
        errors = []
        for _ in range(30):
            axes = rng.uniform([20, 30, 15], [60, 50, 28])
            turn = Rotation.from_euler("x", rng.uniform(0, np.pi))
            places = turn.apply((indices + rng.random(3)) * spacing)
            inside = (np.square(2 * places / axes).sum(axis=1) < 1).reshape(shape)
            found = measure.regions(inside, spacing=spacing)[DIAMETERS].to_numpy()[0]
            errors.append(found - [axes[1], axes[2], axes.max()])
        row = {"Voxel (mm)": " x ".join(map(str, spacing))}
        for name, own in zip(DIAMETERS, np.transpose(errors), strict=True):
            row[f"{name.partition('_')[0]}, mean"] = float(own.mean())
            row[f"{name.partition('_')[0]}, worst"] = float(np.abs(own).max())
        yield row
