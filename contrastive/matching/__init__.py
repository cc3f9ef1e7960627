"""Keypoint matching between two images."""
