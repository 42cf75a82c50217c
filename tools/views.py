"""The same as `mmext views`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["views", *sys.argv[1:]]))
