"""The same as `mmext score`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
