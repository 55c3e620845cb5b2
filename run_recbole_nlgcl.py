"""The same as `nlgcl train`."""

import sys

from nlgcl_recbole.cli import program

if __name__ == "__main__":
    program(["train", *sys.argv[1:]])
