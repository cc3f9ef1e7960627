"""Scoring a classifier on perturbed images. The name `contrastive.robustness` belongs to the command."""
