"""The same as `mmext submit`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["submit", *sys.argv[1:]]))
