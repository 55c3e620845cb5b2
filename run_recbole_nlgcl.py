"""The same as `nlgcl train`."""

import sys

from nlgcl_recbole.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
