"""Set everything up in .venv, then run the demo or the tests.

    python3 tools/run.py demo
    python3 tools/run.py test [PYTEST ARGUMENTS]

On Debian and Ubuntu it also installs the system libraries that Qt needs, and for the tests
the programs that they call, if any are missing.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

QT_LIBRARIES = """
    fonts-dejavu-core libdbus-1-3 libegl1 libfontconfig1 libgl1 libgl1-mesa-dri libglib2.0-bin
    libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0
    libxcb-shape0 libxcb-xinerama0 libxkbcommon-x11-0
"""
# dicom3tools has dciodvfy, which validates the DICOM files that the tests write.
TEST_PROGRAMS = ("dicom3tools", "xauth", "xvfb")


def call(*command):
    print("+", *command, flush=True)
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Abbrev}", package]
    return "ii" in subprocess.run(query, capture_output=True, text=True).stdout


def install_system_packages(packages):
    if shutil.which("apt-get") and (missing := [p for p in packages if not is_installed(p)]):
        apt = ["sudo"] * (os.geteuid() != 0) + ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        call(*apt, "update", "-qq")
        call(*apt, "install", "-qq", "--no-install-recommends", *missing)


def install(*requirements):
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    call(PYTHON, "-m", "pip", "install", "--quiet", "pip>=25.1")  # for dependency groups
    call(PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", "-e", ".[qt]", *requirements)


def main(job="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("napari-segscope needs Python 3.11 or newer.")
    if job == "demo":
        if os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"):
            install_system_packages(QT_LIBRARIES.split())
        install()
        call(PYTHON.with_name("segscope"), "demo", *arguments)
    elif job == "test":
        install_system_packages([*QT_LIBRARIES.split(), *TEST_PROGRAMS])
        install("--group", "test")
        call(PYTHON, "-m", "pytest", "-n", "auto", "--maxprocesses", "4", *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
