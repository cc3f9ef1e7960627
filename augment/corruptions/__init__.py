"""The test-time corruptions of CIFAR-10-C and ImageNet-C (Hendrycks and Dietterich, 2019), batched in torch."""

from augment.corruptions.catalogue import EXTRA, STANDARD, corrupt

__all__ = ["EXTRA", "STANDARD", "corrupt"]
