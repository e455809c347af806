"""The files that hold compiled kernels."""

from napari_segscope.core.kernel_cache import _WholeFiles

SMALL, LARGE = (((dtype,), "cpu", "bytecode") for dtype in ("uint8", "float32"))


def files(folder, source_stamp=1):
    return _WholeFiles(str(folder), "kernel", source_stamp)


def test_each_signature_has_a_file_of_its_own_so_writers_cannot_cross(tmp_path):
    files(tmp_path).save(SMALL, "for uint8")
    files(tmp_path).save(LARGE, "for float32")
    assert len(list(tmp_path.iterdir())) == 2
    assert [files(tmp_path).load(key) for key in (SMALL, LARGE)] == ["for uint8", "for float32"]


def test_the_code_of_an_older_source_is_never_loaded_and_is_replaced(tmp_path):
    files(tmp_path, source_stamp=1).save(SMALL, "old")
    assert files(tmp_path, source_stamp=2).load(SMALL) is None
    assert files(tmp_path, source_stamp=1).load((*SMALL[:2], "other bytecode")) is None
    files(tmp_path, source_stamp=2).save(SMALL, "new")
    assert files(tmp_path, source_stamp=2).load(SMALL) == "new"
    assert len(list(tmp_path.iterdir())) == 1


def test_a_file_cut_short_is_compiled_again(tmp_path):
    files(tmp_path).save(SMALL, "code" * 100)
    (path,) = tmp_path.iterdir()
    for length in (50, 0):
        path.write_bytes(path.read_bytes()[:length])
        assert files(tmp_path).load(SMALL) is None
