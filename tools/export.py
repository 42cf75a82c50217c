"""The same as `mmext export`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
