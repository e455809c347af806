import dask.array as da
import numpy as np
import pytest

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import autosave
from napari_segscope.io.autosave import AutosaveStore, LayerCopy


def copy(value, name="cells"):
    return LayerCopy({"labels": np.full((3, 4), value, np.uint32)}, {"name": name})


def ended_session(root, **copies):
    store = AutosaveStore(root)
    for key, each in copies.items():
        store.save(key, each)
    store.close()
    return store.folder


def test_running_sessions_leave_each_other_alone(tmp_path):
    first, second = AutosaveStore(tmp_path), AutosaveStore(tmp_path)
    first.save("a", copy(1))
    second.save("a", copy(2))
    assert first.leftovers() == second.leftovers() == []
    first.close()
    (leftover,) = second.leftovers()
    assert leftover.names == ("cells",)
    third = AutosaveStore(tmp_path)
    assert third.adopt(leftover)[0]["a"].arrays["labels"].max() == 1
    assert second.adopt(leftover) == ({}, [])
    assert second.leftovers() == []
    assert not first.folder.exists()


def test_what_was_restored_survives_a_second_crash(tmp_path):
    ended_session(tmp_path, a=copy(4_000_000_000, "../=1+1"))
    for _ in range(2):
        store = AutosaveStore(tmp_path)
        (leftover,) = store.leftovers()
        restored = store.adopt(leftover)[0]["a"]
        store.close()
        assert restored.description == {"name": "../=1+1"}
        assert (restored.arrays["labels"] == 4_000_000_000).all()


def test_a_failed_write_leaves_the_earlier_copy(tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    store = AutosaveStore(tmp_path)
    store.save("a", copy(1))
    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(SegscopeError, match="No space"):
        store.save("a", copy(2))
    with np.load(store.folder / "a.npz") as file:
        assert file["labels"].max() == 1


def test_damaged_and_newer_copies_stay_until_discarded(tmp_path, monkeypatch):
    folder = ended_session(tmp_path, good=copy(1))
    (folder / "cut.npz").write_bytes((folder / "good.npz").read_bytes()[:100])
    with monkeypatch.context() as patch:
        patch.setattr(autosave, "VERSION", autosave.VERSION + 1)
        (ended_session(tmp_path, new=copy(2)) / "new.npz").rename(folder / "new.npz")
    store = AutosaveStore(tmp_path)
    copies, (damaged, newer) = store.adopt(*store.leftovers())
    assert list(copies) == ["good"]
    assert "damaged" in damaged
    assert "newer" in newer
    store.discard(*store.leftovers())
    assert {path.stem for path in tmp_path.iterdir()} == {store.folder.name}


@pytest.mark.filterwarnings("error")
def test_a_chunked_array_is_saved_as_its_pixels(tmp_path):
    folder = ended_session(
        tmp_path, a=LayerCopy({"labels": da.ones((4, 4), chunks=2)}, {"name": "a"})
    )
    with np.load(folder / "a.npz") as file:
        assert file["labels"].sum() == 16
