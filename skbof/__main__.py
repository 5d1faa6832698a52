"""The entry point of ``python -m skbof``."""

import sys

from skbof.cli import main

if __name__ == "__main__":
    sys.exit(main())
