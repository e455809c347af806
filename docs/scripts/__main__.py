"""Make the manual's screenshots: python -m docs.scripts [NAME ...]. It needs a display."""

import os
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

# Review shows the login name, which must not be that of whoever takes the pictures.
os.environ |= {"LOGNAME": "demo", "NAPARI_CONFIG": "", "SEGSCOPE_WARM_UP": "0"}
with TemporaryDirectory() as scratch:
    for path in sorted(Path(__file__).parent.glob("shots_*.py")):
        for name, shot in vars(import_module(f"docs.scripts.{path.stem}")).items():
            wanted = not sys.argv[1:] or name.removeprefix("shot_") in sys.argv[1:]
            if name.startswith("shot_") and wanted:
                # Or it would offer to restore the labels of the picture before.
                os.environ["XDG_DATA_HOME"] = f"{scratch}/{name}"
                shot()
