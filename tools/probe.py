"""The same as `mmext probe`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["probe", *sys.argv[1:]]))
