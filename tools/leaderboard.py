"""The same as `mmext leaderboard`."""

import sys

from mmext.cli import main

if __name__ == "__main__":
    sys.exit(main(["leaderboard", *sys.argv[1:]]))
