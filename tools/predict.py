"""The same as `mmext predict`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
