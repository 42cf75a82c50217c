"""The same as `mmext train`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
