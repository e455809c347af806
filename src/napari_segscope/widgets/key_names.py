"""Name the keyboard shortcuts as the user's operating system does."""

import sys

COMMAND = "Cmd" if sys.platform == "darwin" else "Ctrl"
UNDO = f"{COMMAND}+Z"
FIND = f"{COMMAND}+F"
