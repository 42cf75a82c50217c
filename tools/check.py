"""The same as `mmext check`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
