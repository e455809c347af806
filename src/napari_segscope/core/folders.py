"""Finding out whether a folder can be written to."""

import secrets
from pathlib import Path


def can_write_in(folder: Path) -> bool:
    """Whether a file can be made there. It is tried, since on Windows `os.access` always agrees."""
    probe = folder / f".probe-{secrets.token_hex(4)}"
    try:
        probe.touch()
        probe.unlink()
    except OSError:
        return False
    return True
