# Plain SimCLR views (crop, flip, colour jitter, greyscale): the baseline for the method.
augment:
  erasure:
    p: 0
  noise:
    p: 0
  color:
    fade: 0
    gray: 0.2
    drop_channel: 0
