"""`python -m pitqmm.shard`, which is `pitqmm shard`."""

import sys

from pitqmm.__main__ import main

if __name__ == "__main__":
    sys.exit(main(["shard", *sys.argv[1:]]))
