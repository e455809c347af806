"""Keeps nibabel from importing pydicom, which takes three quarters of nibabel's import time.

nibabel wants pydicom only to parse a rare extension of the NIfTI header, which no command reads.
This affects nibabel for the whole process, so only the command does it, and never the library.
"""

import sys
import traceback
from importlib.abc import MetaPathFinder
from typing import Any


class _PydicomHider(MetaPathFinder):
    """Tells nibabel's NIfTI module that pydicom is absent. Every other importer finds pydicom."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> None:
        if fullname != "pydicom":
            return
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_globals.get("__name__") == "nibabel.nifti1":
                raise ModuleNotFoundError("pydicom is hidden from nibabel.", name=fullname)


_HIDER = _PydicomHider()


def hide_pydicom_from_nibabel() -> None:
    """Let any later import of nibabel go without pydicom."""
    if _HIDER not in sys.meta_path:
        sys.meta_path.insert(0, _HIDER)
