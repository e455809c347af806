import pytest

from napari_segscope.core.errors import SegscopeError
from napari_segscope.study import staging


@pytest.fixture(params=["writable study", "read-only study"])
def staged(request, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "can_write_in", lambda _: request.param == "writable study")
    return lambda: staging.staged(tmp_path / "set", tmp_path / "study")


def test_a_folder_named_like_the_unfinished_export_is_left_alone(staged, tmp_path):
    (tmp_path / "set.incomplete").mkdir()
    (tmp_path / "set.incomplete/notes.txt").write_text("mine")
    with pytest.raises(SegscopeError, match=r"set\.incomplete is in the way"), staged():
        pass
    assert (tmp_path / "set.incomplete/notes.txt").read_text() == "mine"


def test_a_failed_export_leaves_nothing_and_the_next_one_succeeds(staged, tmp_path):
    with pytest.raises(ZeroDivisionError), staged() as draft:
        (draft / "a.txt").write_text(str(1 / 0))
    assert not list(tmp_path.glob("set*"))
    with staged() as draft:
        (draft / "b.txt").write_text("b")
    assert [path.name for path in tmp_path.glob("set*/*")] == ["b.txt"]
