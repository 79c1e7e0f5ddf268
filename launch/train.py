"""deepspeed launch/train.py --config configs/lspcqa.json [key=value ...]"""

import sys

from pitqmm.__main__ import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
