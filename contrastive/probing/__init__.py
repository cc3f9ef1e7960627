"""Classifiers on frozen features, and their scores."""
