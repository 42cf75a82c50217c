"""The same as `mmext list`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["list", *sys.argv[1:]]))
