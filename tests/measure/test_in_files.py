import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from napari_segscope import io, measure, samples
from napari_segscope.cli import main
from napari_segscope.study.review import Review

NUCLEI = samples.nuclei_phantom()


def micrograph(path, pixels, axes, **more):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, pixels, ome=True, metadata={"axes": axes, **sizes, **more})
    return str(path)


def test_the_command_names_channels_and_prints_the_files_own_unit(tmp_path, capsys):
    labels = np.zeros((20, 30), np.uint8)
    labels[2:6, 3:8] = 9
    Image.fromarray(labels).save(tmp_path / "cells.png")
    image = micrograph(
        tmp_path / "a.ome.tif",
        np.stack([labels, 2 * labels]),
        "CYX",
        Channel={"Name": ["DAPI", "=GFP"]},
    )
    command = ["measure", str(tmp_path / "cells.png"), "--image", image]
    assert main(command) == 0
    assert {"(µm²)", "5.000"} <= set(capsys.readouterr().out.split())
    assert main([*command, "--out", str(tmp_path / "table.csv")]) == 0
    row = pd.read_csv(tmp_path / "table.csv").iloc[0]
    assert row[["label", "area", "mean_=GFP", "unit"]].tolist() == [
        9,
        pytest.approx(5e-6),
        18,
        "mm",
    ]
    assert main([*command, "--out", str(tmp_path / "cells.png")]) == 1


def test_a_batch_lists_each_object_of_each_frame_and_follows_corrections(tmp_path):
    first = micrograph(tmp_path / "a.ome.tif", np.stack([NUCLEI.image, NUCLEI.image[::-1]]), "TYX")
    second, out = micrograph(tmp_path / "b.ome.tif", NUCLEI.image, "YX"), tmp_path / "out"

    def objects_after(*inputs):
        assert main(["segment", "objects", *inputs, "--out", str(out)]) == 0
        table = pd.read_csv(out / "segscope_objects.csv")
        regions = pd.read_csv(out / "segscope_table.csv").groupby("input")["regions"].sum()
        assert table.groupby("input").size().tolist() == regions.tolist()
        return table

    table = objects_after(first, second)
    (path,) = out.glob("a*_labels.tif")
    labels = io.read(path)
    expected = measure.regions(labels, io.read(first))
    assert set(expected["frame"]) == {0, 1}
    for name in ("frame", "label", "area", "mean"):
        np.testing.assert_allclose(table[name][: len(expected)], expected[name].astype(float))

    Review([first, second], out).judge(table["input"].iloc[-1], "rejected")
    assert objects_after(first, second).groupby("input")["status"].first().tolist() == [
        "open",
        "rejected",
    ]

    io.write_labels(path, labels.data * (labels.data != 1), labels)
    corrected = objects_after(second)
    assert len(corrected) == len(table) - (expected["label"] == 1).sum()
    assert corrected["mean"].isna().any()
    assert objects_after(first, second)["mean"].notna().all()


def test_a_batch_gives_diameters_in_mm_beside_records_that_have_none(tmp_path, monkeypatch):
    older = micrograph(tmp_path / "a.ome.tif", NUCLEI.image, "YX")
    newer = micrograph(tmp_path / "b.ome.tif", NUCLEI.image, "YX")
    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr("napari_segscope.measure.table.diameter_columns", lambda *_: {})
        assert main(["segment", "objects", older, "--out", str(out)]) == 0
    assert main(["segment", "objects", older, newer, "--out", str(out)]) == 0
    table = pd.read_csv(out / "segscope_objects.csv")
    before, after = (rows["feret_diameter"] for _, rows in table.groupby("input"))
    pixels = measure.regions(io.read(next(out.glob("b*_labels.tif"))).data)["feret_diameter"]
    assert before.isna().all()
    np.testing.assert_allclose(after, pixels * 0.5e-3, rtol=1e-5)
