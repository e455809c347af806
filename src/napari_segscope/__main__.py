"""The `segscope` program, which `python -m napari_segscope` runs too."""

import atexit
import os
import sys
from contextlib import suppress


def run_program() -> int:
    """Run the command in a process that does nothing else. Other programs call `cli.main`."""
    status: int | None = None

    # Exit handlers run in reverse order, so this one follows those of everything imported below.
    @atexit.register
    def skip_freeing_modules() -> None:
        """End the process at once. Python would take 0.4 s to free numba's and pandas' objects."""
        # After an exception the status is Python's to set. A window may hold plugins' open files.
        if status is None or "napari" in sys.modules:
            return
        # Python reports an output that cannot be written when it ends in its usual way.
        with suppress(OSError):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    from napari_segscope.cli import main

    status = main()
    return status


if __name__ == "__main__":
    sys.exit(run_program())
