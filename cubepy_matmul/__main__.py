"""`python -m cubepy_matmul`."""

import sys

from cubepy_matmul.cli import main

if __name__ == "__main__":
    sys.exit(main())
