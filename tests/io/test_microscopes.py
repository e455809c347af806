"""bioio is no dependency, so a stand-in has its interface. One test uses the real one, if there."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from napari_segscope import SegscopeError, io
from napari_segscope.study.batch import Batch
from napari_segscope.study.review import Review
from tests.channels import NAMES, field


class BioImage:
    scenes = ("left", "right")
    dims = SimpleNamespace(order="TCZYX")
    physical_pixel_sizes = SimpleNamespace(Z=None, Y=0.5, X=0.25)
    channel_names = NAMES
    shape = (1, 3, 1, 200, 200)
    dtype = np.uint16

    def __init__(self, path, reader):
        self.data = None

    def set_scene(self, number):
        self.data = field(number).reshape(self.shape)


@pytest.fixture
def nikon(tmp_path, monkeypatch):
    for name in ("bioio", "bioio_nd2"):
        module = ModuleType(name)
        vars(module).update(__spec__=ModuleSpec(name, None), BioImage=BioImage, Reader=None)
        monkeypatch.setitem(sys.modules, name, module)
    path = tmp_path / "images" / "plate.nd2"
    path.parent.mkdir()
    path.write_bytes(b"stand-in")
    return path


def test_a_scene_has_its_pixel_size_and_channel_names(nikon):
    scan = io.read(nikon, "right")
    assert (scan.spacing, scan.unit, scan.channel_names) == ((0.0005, 0.00025), "mm", NAMES)
    np.testing.assert_array_equal(scan.data, field(1))


def test_each_scene_is_an_input_of_batch_and_review(nikon, tmp_path):
    recipe = io.Recipe("threshold", channel="DAPI")
    assert Batch(recipe, nikon.parent, tmp_path / "out").run().sentence == "2 segmented."
    review = Review(nikon.parent, tmp_path / "out")
    assert review.read("plate_1").labels.data.any()


@pytest.mark.parametrize("kind", ["czi", "nd2", "lif"])
def test_without_its_reader_a_file_says_what_to_install(tmp_path, monkeypatch, kind):
    monkeypatch.setitem(sys.modules, f"bioio_{kind}", None)
    (tmp_path / f"a.{kind}").write_bytes(b"anything")
    (source,) = io.find_scans(tmp_path)
    with pytest.raises(SegscopeError, match=f"pip install bioio bioio-{kind}"):
        source.read()


def test_a_real_czi_file(tmp_path):
    pytest.importorskip("bioio_czi", reason="bioio-czi is not installed")
    czi = pytest.importorskip("pylibCZIrw.czi", reason="pylibCZIrw is not installed")
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for number, plane in enumerate(field()):
            file.write(plane[..., None], plane={"C": number})
        file.write_metadata(channel_names=dict(enumerate(NAMES)), scale_x=3e-7, scale_y=4e-7)
    scan = io.read(tmp_path / "a.czi")
    assert (scan.spacing, scan.channel_names) == ((0.0004, 0.0003), NAMES)
    np.testing.assert_array_equal(scan.data, field())
