# Plain SimCLR views (crop, flip, colour jitter, greyscale) and no self-attention: the baseline for the method.
model:
  attention: false
augment:
  erasure:
    p: 0
  noise:
    p: 0
  color:
    fade: 0
    gray: 0.2
    drop_channel: 0
