# Photographs at 224 px on one GPU or several; add --data. A starting point: it has not been tuned or measured on a GPU.
encoder: resnet50
image_size: 224
epochs: 100
batch_size: 256
twin:
  hidden: 2048
augment:
  view_scale: 0.75
  crop:
    area: [0.15, 1]
