"""Saving where the system refuses, as Windows does, and after a kill."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from napari_segscope import SegscopeError, io

TABLE = pd.DataFrame({"label": [1]})


def refuse(monkeypatch, method, when, times=10**9):
    """Have a method of Path fail as on Windows. Returns the calls that were refused."""
    real = getattr(Path, method)
    refused = []

    def refusing(*paths, **options):
        if when(*paths) and len(refused) < times:
            refused.append(paths)
            raise PermissionError(errno.EACCES, "Access is denied")
        return real(*paths, **options)

    monkeypatch.setattr(Path, method, refusing)
    return refused


def names_in(folder):
    return sorted(each.name for each in folder.iterdir())


def test_the_draft_is_in_a_folder_with_ordinary_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    with io.atomic_path(tmp_path / "a.txt") as draft:
        draft.write_text("new")
        assert draft.parent.stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert names_in(tmp_path) == ["a.txt", "plain"]


def test_a_folder_without_write_access_is_refused_at_the_first_try(tmp_path, monkeypatch):
    refused = refuse(monkeypatch, "mkdir", lambda folder: folder.parent == tmp_path)
    with pytest.raises(SegscopeError, match=r"a\.csv could not be saved \(Access is denied"):
        io.write_table(tmp_path / "a.csv", TABLE)
    assert len(refused) == 1


def test_a_table_that_is_open_in_excel_is_to_be_closed(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_text("earlier")
    refuse(monkeypatch, "replace", lambda _, target: target == path)
    with pytest.raises(SegscopeError, match=r"a\.csv .* close the file"):
        io.write_table(path, TABLE)
    assert path.read_text() == "earlier"
    assert names_in(tmp_path) == ["a.csv"]


def test_a_reader_that_lets_go_is_waited_for(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    refuse(monkeypatch, "replace", lambda _, target: target == path, times=2)
    io.write_table(path, TABLE)
    assert path.read_text() == "label\n1\n"


def test_a_folder_that_cannot_be_replaced_comes_back(tmp_path, monkeypatch):
    store = tmp_path / "a.zarr"
    store.mkdir()
    (store / "earlier").touch()
    refuse(monkeypatch, "replace", lambda source, _: (source / "new").exists())
    with pytest.raises(SegscopeError, match="close the file"), io.atomic_path(store) as draft:
        (draft / "new").mkdir(parents=True)
    assert names_in(store) == ["earlier"]
    assert names_in(tmp_path) == ["a.zarr"]


KILLED_BETWEEN_TWO_RENAMES = """
import os, sys
from napari_segscope.io.atomic import atomic_path
with atomic_path(sys.argv[1]) as draft:
    draft.mkdir()
    is_last = lambda event, arguments: event == "os.rename" and arguments[0] == str(draft)
    sys.addaudithook(lambda *call: is_last(*call) and os._exit(0))
"""


@pytest.mark.parametrize(("hours", "is_abandoned"), [(1, False), (25, True)])
def test_what_a_kill_left_is_cleared_a_day_later_and_nothing_is_lost(tmp_path, hours, is_abandoned):
    store = tmp_path / "a.zarr"
    store.mkdir()
    (store / "earlier").touch()
    subprocess.run([sys.executable, "-c", KILLED_BETWEEN_TWO_RENAMES, store], check=True)
    (hidden,) = names_in(tmp_path)
    (tmp_path / ".segscope-notes").mkdir()
    then = time.time() - hours * 3600
    for each in tmp_path.rglob("*"):
        os.utime(each, (then, then))

    io.write_table(tmp_path / "b.csv", TABLE)
    left = "a.zarr" if is_abandoned else hidden
    assert set(names_in(tmp_path)) == {".segscope-notes", "b.csv", left}
    assert len(list(tmp_path.rglob("earlier"))) == 1
