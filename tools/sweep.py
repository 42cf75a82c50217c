"""The same as `mmext sweep`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
