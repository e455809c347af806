"""A test of whether a folder is writable."""

import secrets
from pathlib import Path


def can_write_in(folder: Path) -> bool:
    """Return whether a file can be created in a folder.

    A file is really created, because `os.access` calls every folder writable on Windows.
    """
    probe = folder / f".probe-{secrets.token_hex(4)}"
    try:
        probe.touch()
        probe.unlink()
    except OSError:
        return False
    return True
