import pandas as pd

from napari_segscope import io
from napari_segscope.cli import main
from tests.channels import SPOT_COUNTS, counts_by_place, write_sites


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
