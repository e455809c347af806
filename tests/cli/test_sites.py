import numpy as np
import pandas as pd
import pytest

from napari_segscope import io
from napari_segscope.cli import main
from napari_segscope.study.batch import Batch
from tests.channels import SPOT_COUNTS, counts_by_place, field, write_sites


def test_a_command_asks_about_channels_and_takes_the_answer(tmp_path, capsys):
    images = write_sites(tmp_path / "images", names=("d0", "d1", "d2"), n_sites=1)
    steps = [io.Step("nuclei", channel="d0"), io.Step("spots", channel="d2", aside=True)]
    io.write_recipe(tmp_path / "foci.toml", io.Recipe(steps))
    command = ["run", str(tmp_path / "foci.toml"), str(images), "--out", str(tmp_path / "out")]
    assert main(command) != 0
    assert "--join-channels" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert main([*command, "--join-channels"]) == 0
    assert counts_by_place(pd.read_csv(tmp_path / "out" / "segscope_cells.csv")) == SPOT_COUNTS


@pytest.fixture
def results(tmp_path):
    steps = [io.Step("nuclei", channel="DAPI"), io.Step("spots", channel="FISH", aside=True)]
    Batch(io.Recipe(steps), [write_sites(tmp_path / "images")], tmp_path / "out").run()
    return tmp_path / "out"


@pytest.mark.parametrize("is_folder", [True, False])
def test_measure_joins_the_site_of_its_labels(tmp_path, results, is_folder):
    labels = results / "site2_labels.tif"
    images = [f"--image={path}" for path in (tmp_path / "images").glob("site2*")]
    given = [f"--image={tmp_path / 'images'}"] if is_folder else [*images, "--join-channels"]
    assert main(["measure", str(labels), *given, "--out", str(tmp_path / "a.csv")]) == 0
    inside = io.read(labels).data == 1
    means = pd.read_csv(tmp_path / "a.csv").loc[0, ["mean_DAPI", "mean_actin", "mean_FISH"]]
    np.testing.assert_allclose(means.tolist(), field(2)[:, inside].mean(axis=1))


@pytest.mark.parametrize("is_named_after_file", [False, True])
def test_train_joins_sites_unless_their_files_have_labels(
    tmp_path, results, capsys, is_named_after_file
):
    pytest.importorskip("torch")
    if is_named_after_file:
        labels = io.read(results / "site1_labels.tif")
        results = tmp_path / "drawn"
        io.write_labels(results / "site1_DAPI_labels.tif", labels)
    model = tmp_path / "a.segmodel"
    command = ["train", tmp_path / "images", "--labels", results, "--steps", 2, "--out", model]
    assert main(list(map(str, command))) == 0
    counted = "1 of 6 images" if is_named_after_file else "2 of 2 images"
    assert counted in capsys.readouterr().out
