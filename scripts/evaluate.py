"""The same as `stackfold evaluate`."""

import sys

from stackfold.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
