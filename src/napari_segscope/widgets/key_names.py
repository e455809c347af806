"""Keys as they are called on the user's system."""

import sys

COMMAND = "Cmd" if sys.platform == "darwin" else "Ctrl"
UNDO = f"{COMMAND}+Z"
FIND = f"{COMMAND}+F"
