"""The same as `stackfold train-meta`."""

import sys

from stackfold.cli import main

if __name__ == "__main__":
    sys.exit(main(["train-meta", *sys.argv[1:]]))
