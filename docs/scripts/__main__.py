"""Make the manual's screenshots: python -m docs.scripts [NAME ...]. It needs a display."""

import os
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

with TemporaryDirectory() as scratch:
    os.environ |= {"NAPARI_CONFIG": "", "XDG_DATA_HOME": scratch}
    for path in sorted(Path(__file__).parent.glob("shots_*.py")):
        for name, shot in vars(import_module(f"docs.scripts.{path.stem}")).items():
            wanted = not sys.argv[1:] or name.removeprefix("shot_") in sys.argv[1:]
            if name.startswith("shot_") and wanted:
                shot()
