"""The same as `mmext erf`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["erf", *sys.argv[1:]]))
