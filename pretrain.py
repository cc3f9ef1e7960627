"""What `accelerate launch pretrain.py` starts. It takes the flags of `contrastive pretrain`."""

import sys

from contrastive.cli import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
