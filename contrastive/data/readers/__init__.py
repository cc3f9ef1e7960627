"""The ways to list images and their labels. Each ends in a `Source`."""
