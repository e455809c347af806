"""NRRD by its specification, and 3D Slicer's segmentations against slicerio."""

import nrrd
import numpy as np
import pytest
import slicerio

from napari_segscope import SegscopeError, io
from support import made

VOXELS = made.voxels()
STEPS = "space directions: (1,0,0) (0,2,0) (0,0,4)\n"


def typed(path, fields, data=VOXELS):
    header = f"NRRD0005\ntype: short\ndimension: {data.ndim}\nendian: little\nencoding: raw\n"
    header += f"sizes: {' '.join(map(str, data.shape))}\n{fields}\n"
    path.write_bytes(header.encode() + data.tobytes("F") + b"\n")
    return path


@pytest.mark.parametrize(
    ("fields", "spacing"),
    [
        (f"space: LPS\n{STEPS}", (1, 2, 4)),
        (f'space: RAS\n{STEPS}space units: "cm" "cm" "cm"\n', (10, 20, 40)),
        (f'space dimension: 3\n{STEPS}space units: "µm" "µm" "nm"\n', (1e-3, 2e-3, 4e-6)),
        ('spacings: 1 2 4\nunits: "microns" "microns" "mm"\n', (1e-3, 2e-3, 4)),
        (f'space: LPS\n{STEPS}space units: "pixel" "pixel" "pixel"\n', None),
        (f"space dimension: 3\n{STEPS}", None),
        ("spacings: 1 2 4\n", None),
        ("", None),
    ],
)
@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".tif"])
def test_a_size_is_the_files_or_unknown_and_so_is_that_of_its_labels(
    tmp_path, fields, spacing, suffix
):
    scan = io.read(typed(tmp_path / "a.nrrd", fields))
    io.write_labels(tmp_path / f"b{suffix}", scan.data, scan)
    for each in (scan, io.read(tmp_path / f"b{suffix}")):
        assert (each.unit and each.spacing) == spacing
        np.testing.assert_array_equal(each.data, VOXELS)


@pytest.mark.parametrize(
    ("space", "signs"), [("RAS", (1, 1, 1)), ("left-anterior-superior", (-1, 1, 1))]
)
def test_each_space_has_its_sides(tmp_path, space, signs):
    scan = io.read(typed(tmp_path / "a.nrrd", f"space: {space}\n{STEPS}space origin: (5,6,7)\n"))
    np.testing.assert_allclose((scan.affine @ [1, 1, 1, 1])[:3], np.multiply(signs, (6, 8, 11)))


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize(
    ("kind", "more", "channel_axis", "stack_axis"),
    [
        ("time", "", None, 0),
        ("list", "", 0, None),
        ("list", "axis 0 index type:=numeric\n", None, 0),
        ("3-vector", "", 0, None),
        ("RGB-color", "", "auto", None),
    ],
)
def test_axes_are_of_the_kind_that_the_file_says(
    tmp_path, axis, kind, more, channel_axis, stack_axis
):
    kinds, steps = ["domain"] * 3, STEPS.split()[2:]
    kinds.insert(axis, kind), steps.insert(axis, "none")
    fields = f"space: LPS\nkinds: {' '.join(kinds)}\nspace directions: {' '.join(steps)}\n{more}"
    volumes = [VOXELS, VOXELS + 1, VOXELS + 2]
    scan = io.read(typed(tmp_path / "a.nrrd", fields, np.stack(volumes, axis)))
    assert (scan.channel_axis, scan.stack_axis, scan.spacing) == (
        channel_axis,
        stack_axis,
        (1, 2, 4),
    )
    np.testing.assert_array_equal(scan.data, np.stack(volumes, -1 if channel_axis == "auto" else 0))


@pytest.mark.parametrize(
    "files", ["s%d.raw 0 6 1", "LIST\n" + "\n".join(f"s{n}.raw" for n in range(7))]
)
def test_a_data_file_for_each_slice(tmp_path, files):
    for n in range(7):
        (tmp_path / f"s{n}.raw").write_bytes(VOXELS[..., n].tobytes("F"))
    header = "NRRD0005\ntype: short\ndimension: 3\nendian: little\nencoding: raw\nsizes: 9 11 7\n"
    (tmp_path / "a.nhdr").write_text(f"{header}data file: {files}\n")
    np.testing.assert_array_equal(io.read(tmp_path / "a.nhdr").data, VOXELS)


def segmentation(path, masks, affine=made.RAS):
    """As Slicer stores masks that have each been in a layer of their own."""
    segments = [
        {"name": name, "labelValue": 1, "layer": layer, "color": [1, 0, layer / 5]}
        for layer, name in enumerate(masks)
    ]
    voxels = np.array(list(masks.values()), np.uint8)
    to_lps = np.diag([-1, -1, 1, 1]) @ affine
    content = {"voxels": voxels, "ijkToLPS": to_lps, "segments": segments}
    slicerio.write_segmentation(str(path), content)
    return path


OVERLAPPING = {"organ": VOXELS < 300, "lesion": VOXELS < 30, "bone": VOXELS > 600}


def test_overlapping_segments_are_layers_and_no_one_array(tmp_path):
    path = segmentation(tmp_path / "a.seg.nrrd", OVERLAPPING)
    layers = io.read_all(path)
    found = {c.name: each.data == label for each in layers for label, c in each.classes.items()}
    np.testing.assert_equal(found, OVERLAPPING)
    assert [list(each.classes) for each in layers] == [[1, 2], [1]]
    assert layers[1].classes[1].colour == (255, 0, 51)
    with pytest.raises(SegscopeError, match=r"'organ' and 'lesion'.* overlap"):
        io.read(path)
    np.testing.assert_array_equal(io.read(path, "Lesion").data, OVERLAPPING["lesion"])
    with pytest.raises(SegscopeError, match="not replaced"):
        io.write_labels(path, layers[0])


def test_cropped_segments_lie_on_their_scan(tmp_path):
    mask = np.zeros(made.SHAPE, bool)
    mask[2:5, 3:9, 1:4] = VOXELS[2:5, 3:9, 1:4] % 2
    shifted = made.OBLIQUE @ (np.eye(4) + np.outer([2, 3, 1, 0], [0, 0, 0, 1]))
    path = segmentation(tmp_path / "a.seg.nrrd", {"a": mask[2:5, 3:9, 1:4]}, shifted)
    scan = io.read(made.nifti(tmp_path / "t1.nii", made.OBLIQUE))
    np.testing.assert_array_equal(io.read_aligned(path, scan), mask)


def test_a_saved_segmentation_lists_every_label_with_its_extent(tmp_path):
    labels = np.zeros(made.SHAPE, int)
    labels[1:3, 2:6, 3], labels[8, 10, 5:] = 1, 300
    like = io.Scan.placed(labels, made.OBLIQUE)
    io.write_labels(path := tmp_path / "a.seg.nrrd", labels, like, {1: "ribs", 2: "unused"})
    saved = slicerio.read_segmentation(str(path))
    assert [(each["labelValue"], each["name"], each["extent"]) for each in saved["segments"]] == [
        (1, "ribs", [1, 2, 2, 5, 3, 3]),
        (2, "unused", [0, -1, 0, -1, 0, -1]),
        (300, "Segment_300", [8, 8, 10, 10, 5, 6]),
    ]
    np.testing.assert_array_equal(nrrd.read(str(path))[0], labels)


@pytest.mark.parametrize("name", ["Segmentation", "SegmentationOverlapping"])
def test_slicers_own_files_agree_with_slicerio(real_data, name):
    path = real_data.folder() / f"faults/slicer/{name}.seg.nrrd"
    peer = slicerio.read_segmentation(str(path))
    found = {c.name: s.data == label for s in io.read_all(path) for label, c in s.classes.items()}
    np.testing.assert_equal(
        found, {s["name"]: slicerio.segment_mask(peer, s) for s in peer["segments"]}
    )
