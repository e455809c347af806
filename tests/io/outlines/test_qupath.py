"""Files in the forms that QuPath writes."""

import gzip
import json
import zipfile

import numpy as np
import pytest

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.notes import noting
from tests.io.outlines.drawn import box, feature, save

IMAGE = io.Scan.picture(np.zeros((20, 30)), (1.0, 1.0), name="section")


def test_annotations_are_classes_in_the_order_of_their_names(tmp_path):
    ring = {
        "type": "Polygon",
        "coordinates": box(0, 0, 9)["coordinates"] + box(3, 3, 3)["coordinates"],
    }
    pieces = {"type": "MultiPolygon", "coordinates": [box(x, 12, 2)["coordinates"] for x in (0, 5)]}
    features = [
        feature(box(22, 2, 2)),
        feature(ring, classification={"names": ["Tumor", "Positive"], "color": [200, 0, 0]}),
        feature(pieces, classification={"name": "Stroma", "colorRGB": -6895466}),
        feature(box(20, 0, 8), classification={"name": "Stroma", "colorRGB": -6895466}),
    ]
    labels = io.read(save(tmp_path / "a.geojson", features), like=IMAGE)
    expected = np.zeros(IMAGE.shape)
    expected[:9, :9] = 2
    expected[3:6, 3:6] = 0
    expected[12:14, [0, 1, 5, 6]] = 1
    expected[:8, 20:28] = 1
    expected[2:4, 22:24] = 3
    np.testing.assert_array_equal(labels.data, expected)
    assert labels.label_kind is Kind.CLASSES
    assert labels.classes == {
        1: LabelClass("Stroma", (150, 200, 150)),
        2: LabelClass("Tumor: Positive", (200, 0, 0)),
        3: LabelClass("Unclassified"),
    }
    assert io.read(tmp_path / "a.geojson", "objects").data.max() == 4


def test_cells_have_nuclei_and_lie_in_an_annotation(tmp_path):
    cells = [
        feature(box(x, 2, 6), "cell", classification={"name": name})
        | {"nucleusGeometry": box(x + 2, 4, 2)}
        for x, name in ((2, "Tumor"), (10, "Immune"))
    ]
    path = save(tmp_path / "a.geojson", [feature(box(0, 0, 18), childObjects=cells)])
    with noting() as notes:
        labels = io.read(path, like=IMAGE)
    assert "not its annotations" in notes[0]
    assert labels.label_kind is Kind.OBJECTS
    assert [each.name for each in labels.classes.values()] == ["Tumor", "Immune"]
    assert np.bincount(labels.data.ravel())[1:].tolist() == [36, 36]
    nuclei = io.read(path, "nuclei", like=IMAGE).data
    np.testing.assert_array_equal(nuclei[nuclei > 0], labels.data[nuclei > 0])
    assert np.count_nonzero(nuclei) == 8
    assert io.read(path, "annotations").data.sum() == 18**2
    assert [each.name for each in io.read_all(path)] == ["a", "a_nuclei", "a_annotations"]
    with pytest.raises(SegscopeError, match="choose from detections, nuclei"):
        io.read(path, "spots")


@pytest.mark.parametrize("form", ["collection", "list", "feature", "geometry"])
@pytest.mark.parametrize("name", ["a.geojson", "a.JSON", "a.geojson.gz", "a.geojson.zip", "a.zip"])
def test_every_wrapping_opens(tmp_path, form, name):
    one = feature(box(1.4, 2.6, 3))
    forms = {"list": [one], "feature": one, "geometry": one["geometry"]}
    text = json.dumps(forms.get(form, {"type": "FeatureCollection", "features": [one]}), indent=2)
    if name.endswith(".zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("a.geojson", text)
    else:
        (tmp_path / name).write_bytes(
            gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
        )
    expected = np.zeros(IMAGE.shape)
    expected[3:6, 1:4] = 1
    np.testing.assert_array_equal(io.read_aligned(tmp_path / name, IMAGE), expected)
    assert io.read(tmp_path / name).name == "a"


def test_the_first_versions_objects_open(tmp_path):
    old = {"type": "Feature", "id": "PathDetectionObject", "geometry": box(0, 0, 2)}
    old["properties"] = {
        "measurements": [{"name": "label", "value": 12.0}, {"name": "x", "value": "NaN"}]
    }
    labels = io.read(save(tmp_path / "a.json", [old]))
    assert labels.label_kind is Kind.OBJECTS
    assert labels.data.tolist() == [[12, 12], [12, 12]]


def test_edits_in_qupath_outrank_the_exported_ids(tmp_path):
    def exported(x, label, name, kind):
        return feature(
            box(x, 0, 1), kind, measurements={"label": label}, classification={"name": name}
        )

    copied = [exported(x, 5, "Tumor", "detection") for x in (0, 1)] + [
        feature(box(2, 0, 1), "detection")
    ]
    assert io.read(save(tmp_path / "a.geojson", copied)).data.tolist() == [[5, 6, 7]]
    renamed = [exported(*each, "annotation") for each in ((0, 4, "A"), (1, 9, "A"), (2, 4, "B"))]
    assert io.read(save(tmp_path / "b.geojson", renamed)).data.tolist() == [[4, 4, 5]]


def test_planes_are_followed(tmp_path):
    path = save(
        tmp_path / "a.geojson", [feature(box(0, 0, 2) | {"plane": {"c": -1, "z": 2, "t": 1}})]
    )
    series = io.Scan.picture(np.zeros((2, 3, 4, 5)), (1.0,) * 3)
    assert io.read_aligned(path, series).sum(axis=(2, 3)).tolist() == [[0, 0, 0], [0, 0, 4]]
    with pytest.raises(SegscopeError, match="slice or a frame that section does not have"):
        io.read_aligned(path, IMAGE)


def test_what_is_left_out_is_told(tmp_path):
    point = feature({"type": "Point", "coordinates": [1, 1]})
    path = save(tmp_path / "a.geojson", [point, feature(box(-1, -1, 3)), feature(box(50, 0, 3))])
    with noting() as notes:
        assert io.read_aligned(path, IMAGE).sum() == 4
    assert notes == [
        "Lines and points of a that were left out: 1.",
        "Outlines of a that lie outside section: 1.",
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps(box(40, 0, 3)), "lie outside section"),
        (
            json.dumps({"type": "LineString", "coordinates": [[0, 0], [5, 5]]}),
            "only lines or points",
        ),
        (json.dumps(box(0, 0, 3))[:-5], "truncated or damaged"),
        (json.dumps(box(float("nan"), 0, 3)), "truncated or damaged"),
        ("", "truncated or damaged"),
        ('{"a": 1}', "not GeoJSON"),
        ("[1, 2]", "not GeoJSON"),
        ('"text"', "not GeoJSON"),
    ],
)
def test_a_file_that_cannot_be_used_gets_a_sentence(tmp_path, text, said):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(SegscopeError, match=said):
        io.read_aligned(tmp_path / "a.geojson", IMAGE)


def test_a_maps_coordinates_are_refused(tmp_path):
    with pytest.raises(SegscopeError, match="export them in pixels"):
        io.read(save(tmp_path / "a.geojson", [feature(box(5e6, 5e6, 100))]))


def test_outlines_in_a_folder_are_listed_only_as_labels(tmp_path):
    save(tmp_path / "a.geojson", [feature(box(0, 0, 2))])
    (tmp_path / "sidecar.json").write_text('{"EchoTime": 1}')
    with zipfile.ZipFile(tmp_path / "project.zip", "w") as archive:
        archive.writestr("a.tif", "")
        archive.writestr("a.roi", "")
    assert io.find_scans(tmp_path) == []
    assert [each.name for each in io.find_scans(tmp_path, outlines=True)] == ["a"]
