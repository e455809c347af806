"""`python -m napari_segscope` is the `segscope` command."""

import sys

from napari_segscope.cli import main

if __name__ == "__main__":
    sys.exit(main())
