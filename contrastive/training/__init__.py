"""The one training loop, with its objectives, optimisers and checkpoints."""
