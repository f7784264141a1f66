"""The same as `stackfold train-oof`."""

import sys

from stackfold.cli import main

if __name__ == "__main__":
    sys.exit(main(["train-oof", *sys.argv[1:]]))
