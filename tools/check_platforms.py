"""Check that wheels alone can install the package on each supported system, with either Qt.

uv resolves the requirements as each system would, so nothing is installed or run.
"""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"
EVERY_PYTHON = ("3.11", "3.12", "3.13", "3.14")
PYTHONS_OF_SYSTEM = {
    "x86_64-pc-windows-msvc": EVERY_PYTHON,
    "aarch64-apple-darwin": EVERY_PYTHON,
    "x86_64-manylinux_2_28": EVERY_PYTHON,
    "x86_64-apple-darwin": ("3.12",),
}
QT_EXTRAS = ("qt", "pyside")


def oldest_macos(python):
    """ONNX Runtime's wheels for Python 3.14 begin at macOS 14."""
    return "14.0" if python == "3.14" else "13.0"


def resolves(system, python, extra):
    command = [sys.executable, "-m", "uv", "pip", "compile", PYPROJECT, "--quiet"]
    command += ["--only-binary", ":all:", "--extra", extra]
    command += ["--python-platform", system, "--python-version", python]
    command += ["--python", sys.executable]  # Else uv spends seconds looking for that version.
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": oldest_macos(python)}
    return subprocess.call(command, env=environment, stdout=subprocess.DEVNULL) == 0


def main():
    failures = [
        f"{system}, Python {python}, [{extra}]"
        for system, pythons in PYTHONS_OF_SYSTEM.items()
        for python, extra in product(pythons, QT_EXTRAS)
        if not resolves(system, python, extra)
    ]
    if failures:
        sys.exit("Wheels alone do not install it on:\n" + "\n".join(failures))
    print("Wheels alone install it on every supported system.")


if __name__ == "__main__":
    main()
