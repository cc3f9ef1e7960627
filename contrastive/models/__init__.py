"""Backbones, attention and heads: plain `nn.Module`s."""
