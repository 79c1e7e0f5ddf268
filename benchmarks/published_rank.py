"""One rank of the baseline in `train.py`: `pitqmm train`, with the published code's recomputation.

Ours stops recomputing a layer once the backward pass has what it needs, which saves the MLP's last product.
"""

import sys

from torch.utils.checkpoint import set_checkpoint_early_stop

from pitqmm.__main__ import main

if __name__ == "__main__":
    with set_checkpoint_early_stop(False):
        sys.exit(main(["train", *sys.argv[1:]]))
