# CIFAR-10 in ten minutes on a CPU.
data: cifar10
encoder: small
minutes: 10
