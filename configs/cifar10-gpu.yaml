# CIFAR-10 on one GPU. A starting point: it has not been tuned or measured on a GPU.
data: cifar10
encoder: resnet18
minutes: 8
batch_size: 512
twin:
  hidden: 1024
augment:
  view_scale: 1
  crop:
    area: [0.2, 1]
