import subprocess
import sys

import nibabel
import numpy as np
import pandas as pd
import pytest

from napari_segscope import catalog, io, segment
from napari_segscope.cli import main
from support import made
from tests.pictures import bands

IMAGE, TRUTH = bands()
AFFINE = np.array([[0, -1.5, 0.2, 40], [-2, 0, 0, 30], [0, 0.3, 1, -9], [0, 0, 0, 1]])


def save(name, array):
    nibabel.save(nibabel.Nifti1Image(array, AFFINE), name)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("scan.nii.gz", IMAGE)


def segscope(line):
    return main(line.split())


def test_the_main_job(capsys):
    assert segscope("segment tissue scan.nii.gz --no-atlas --contrast T1 --out out") == 0
    saved, scan = nibabel.load("out/scan_labels.nii.gz"), io.read("scan.nii.gz")
    np.testing.assert_allclose(saved.affine, AFFINE, atol=1e-6)
    np.testing.assert_array_equal(saved.dataobj, segment.tissue(IMAGE, spacing=scan.spacing).labels)
    volume = pd.read_csv("out/segscope_table.csv")["volume_ml"].sum()
    assert volume == pytest.approx(IMAGE.size * abs(np.linalg.det(AFFINE)) / 1000)
    assert "CSF" in capsys.readouterr().out


@pytest.mark.parametrize("method", catalog.METHODS, ids=lambda method: method.name)
def test_every_method_has_a_command_that_matches_python(method, capsys):
    no_head = "--no-atlas" * ("atlas" in method.parameters)
    assert segscope(f"segment {method.name} scan.nii.gz {no_head} --out out") == 0
    expected = method.function(IMAGE, spacing=io.read("scan.nii.gz").spacing).labels
    np.testing.assert_array_equal(io.read("out/scan_labels.nii.gz").data, expected)
    segscope(f"segment {method.name} --help")
    assert "--mask" in capsys.readouterr().out


def test_options_and_a_recipe_are_the_same_job(capsys):
    options = "--n-classes 2 --background darkest --tolerance 1e-3 --stack-axis 0"
    assert segscope(f"segment kmeans scan.nii.gz {options} --out out") == 0
    settings = {"n_classes": 2, "background": "darkest", "tolerance": 1e-3, "stack_axis": 0}
    io.write_recipe("r.toml", io.Recipe("kmeans", settings))
    assert segscope("run r.toml scan.nii.gz --out out") == 0
    assert "1 already up to date" in capsys.readouterr().out


def test_a_further_contrast_goes_in_as_a_channel():
    other = np.broadcast_to(np.arange(30, dtype=np.float32)[:, None] // 15, IMAGE.shape)
    save("t2.nii.gz", other)
    assert segscope("segment kmeans scan.nii.gz --channel t2.nii.gz --n-classes 6 --out out") == 0
    labels = io.read("out/scan_labels.nii.gz").data
    assert len(np.unique(labels[:, :15])) == len(np.unique(labels[:, 15:])) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cut.nii.gz", "cut"),
        ("absent.nii", "no file"),
        ("scan.nii.gz --mask empty.nii", "mask is empty"),
        ("scan.nii.gz --mask small.nii", "shapes"),
        ("flat.nii", "constant"),
        ("few.nii --n-classes 4", "too few"),
        ("scan.nii.gz --n-classes 1", "greater than"),
        ("scan.nii.gz --n-classes three", "integer"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(arguments, cause, capsys, tmp_path):
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "scan.nii.gz").read_bytes()[:5000])
    arrays = {"empty": 0 * TRUTH, "flat": 0 * TRUTH + 7, "few": TRUTH}
    for name, array in arrays.items():
        save(f"{name}.nii", array)
    io.write_labels("small.nii", TRUTH[1:])  # with no place in the patient to bring it over from
    assert segscope(f"segment tissue {arguments} --out out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_a_broken_file_is_named_and_the_others_go_on(capsys, tmp_path):
    (tmp_path / "[red]broken.nii").write_text("nothing")
    assert segscope("segment kmeans . --out out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "[red]broken.nii" in line
    assert (tmp_path / "out/scan_labels.nii.gz").exists()


def test_compare_saves_the_ranking_and_the_winner():
    save("truth.nii", TRUTH)
    sweep = "--methods kmeans --sweep n_classes=2,3,4"
    assert (
        segscope(f"compare scan.nii.gz {sweep} --truth truth.nii --out t.csv --recipe r.toml") == 0
    )
    assert pd.read_csv("t.csv")["dice"][0] == 1
    assert io.read_recipe("r.toml").parameters["n_classes"] == 3


@pytest.mark.parametrize("option", ["--out", "--recipe"])
def test_compare_cannot_save_over_an_image(option):
    assert segscope(f"compare scan.nii.gz --methods kmeans {option} scan.nii.gz") == 1
    np.testing.assert_array_equal(io.read("scan.nii.gz").data, IMAGE)


def test_the_terminal_tells_whose_labels_a_withheld_name_stands_for(capsys, tmp_path):
    for folder in ("Doe_Jane", "ZX-48151"):
        made.series(tmp_path / "in" / folder)
    assert segscope("segment kmeans in --out out") == 0
    name = io.read("in/ZX-48151").name
    assert f"ZX-48151, series 3: {name}_labels.nii.gz" in capsys.readouterr().out
    assert segscope("segment kmeans in --keep-names --out named") == 0
    assert (tmp_path / "named/Doe_Jane_series3_labels.nii.gz").exists()


def test_the_demo_without_a_display_writes_files_and_prints_scores(monkeypatch, capsys, tmp_path):
    assert segscope("demo --no-window") == 0
    assert "dice" in capsys.readouterr().out
    assert io.read(tmp_path / "segscope-demo/phantom_labels.nii.gz").data.max() == 3
    assert io.read(tmp_path / "segscope-demo/phantom.png").data.std() > 0


def test_help_and_the_menus_import_neither_numba_nor_qt():
    script = """if True:
        import sys, npe2
        from napari_segscope.cli import main
        main(["--help"]), main(["segment", "--help"])
        assert npe2.PluginManifest.from_distribution("napari-segscope").contributions.menus
        assert not {"numba", "qtpy", "PyQt6", "PySide6", "napari"} & set(sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "tissue" in done.stdout


def run_program(code):
    """Run the program with `code` in place of its command, and its output in a pipe."""
    script = f"""if True:
        import atexit, sys
        from napari_segscope import __main__, cli
        def main():
            atexit.register(print, "handler")
            print("result", end=" ")
            {code}
        cli.main = main
        sys.exit(__main__.run_program())
    """
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("code", "status"), [("return 0", 0), ("return 3", 3), ("sys.exit(2)", 2), ("1 / 0", 1)]
)
def test_the_program_ends_with_its_status_output_and_exit_handlers(code, status):
    done = run_program(code)
    assert (done.returncode, done.stdout) == (status, "result handler\n")
