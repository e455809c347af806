"""The files that hold compiled kernels. Each load is in a process of its own, as it may crash."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

HEADER = "from napari_segscope.core.jit import inline, kernel\n"
DTYPES = ["uint8", "int16", "int64", "float32"]


class Project:
    """A folder of modules with kernels, which keeps their cache."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "__pycache__"

    def write(self, module, source):
        (self.folder / f"{module}.py").write_text(HEADER + source)

    def run(self, code, **variables):
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        command = [sys.executable, "-B", "-c", code]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def flip_bytes(content, rng):
    values = np.frombuffer(content, np.uint8).copy()
    values[rng.choice(len(values), 1 + len(values) // 100, replace=False)] ^= 0xFF
    return values.tobytes()


DAMAGES = {
    "emptied": lambda content, rng: b"",
    "truncated": lambda content, rng: content[: len(content) // 2],
    "zeroed": lambda content, rng: bytes(len(content)),
    "holed": lambda content, rng: content[:16] + bytes(len(content) - 24) + content[-8:],
    "flipped": flip_bytes,
}


def test_a_damaged_file_of_any_kind_is_compiled_again_and_replaced(project):
    cases = [(suffix, damage) for suffix in ("nbc", "nbi", "sum") for damage in DAMAGES.values()]
    names = [f"add_{number}" for number in range(len(cases))]
    source = [f"@kernel\ndef {name}(x): return x + {n}\n" for n, name in enumerate(names)]
    project.write("sums", "".join(source))
    code = f"""
import sums
kernels = [getattr(sums, name) for name in {names}]
print(*(each(0) for each in kernels), sum(len(each.stats.cache_hits) for each in kernels))
"""
    right = [str(number) for number in range(len(cases))]
    assert project.run(code) == [*right, "0"]
    file_count = len(list(project.cache.iterdir()))

    rng = np.random.default_rng(0)
    for name, (suffix, damage) in zip(names, cases, strict=True):
        (path,) = project.cache.glob(f"sums.{name}.*.{suffix}")
        path.write_bytes(damage(path.read_bytes(), rng))
    assert project.run(code) == [*right, "0"]
    assert project.run(code) == [*right, str(len(cases))]
    assert len(list(project.cache.iterdir())) == file_count


def test_a_file_that_can_be_neither_read_nor_removed_is_passed_over(project):
    project.write("one", "@kernel\ndef one(): return 1")
    code = "from one import one; print(one(), len(one.stats.cache_hits))"
    project.run(code)
    (index,) = project.cache.glob("*.nbi")
    index.unlink()
    index.mkdir()
    assert project.run(code) == ["1", "0"]
    assert project.run(code) == ["1", "1"]


def test_processes_that_compile_at_once_leave_each_signature_its_own_code(project):
    project.write("sizes", "@kernel\ndef size(array): return array.itemsize")
    start = "import numpy as np; from sizes import size; "
    codes = [f"{start}size(np.zeros(1, '{dtype}'))" for dtype in [*DTYPES, DTYPES[0]]]
    with ThreadPoolExecutor(len(codes)) as threads:
        list(threads.map(project.run, codes))
    found = project.run(f"{start}print(*(size(np.zeros(1, dtype)) for dtype in {DTYPES}))")
    assert found == [str(np.dtype(dtype).itemsize) for dtype in DTYPES]


def test_a_change_two_files_away_is_compiled_in_and_the_old_code_goes(project):
    project.write("top", "from middle import middle\n@kernel\ndef top(): return middle()")
    project.write("middle", "from bottom import bottom\n@inline\ndef middle(): return bottom()")
    code = "from top import top; print(top(), len(top.stats.cache_hits))"
    for value, hits in ("1", "0"), ("1", "1"), ("2", "0"):
        project.write("bottom", f"@inline\ndef bottom(): return {value}")
        assert project.run(code) == [value, hits]
    assert len(list(project.cache.glob("top.*.nbc"))) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot limit the size of files")
def test_a_full_disk_does_not_fail_the_run(project):
    project.write("one", "@kernel\ndef one(): return 1")
    code = "from one import one; print(one(), len(one.stats.cache_hits))"
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); "
    assert project.run(limit + code) == ["1", "0"]
    assert project.run(code) == ["1", "0"]
    assert project.run(code) == ["1", "1"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows finds the cache folder by itself")
def test_a_read_only_package_is_cached_in_the_home_folder_without_a_temporary_file_in_it(project):
    project.write("one", "@kernel\ndef one(): return 1")
    project.cache.mkdir()
    home = str(project.folder / "home")
    # Root may write anywhere, so the refusal comes from a hook. On Windows, tempfile would hang.
    code = f"""
import sys
def refuse(event, arguments):
    if event == "open" and {str(project.cache)!r} in str(arguments[0]):
        assert sys._getframe(1).f_globals["__name__"] != "tempfile"
        raise PermissionError
sys.addaudithook(refuse)
from one import one
import numba
print(one(), len(one.stats.cache_hits), repr(numba.config.CACHE_DIR))
"""
    for hits in "01":
        assert project.run(code, HOME=home, XDG_CACHE_HOME=home) == ["1", hits, "''"]
    assert not list(project.cache.iterdir())
