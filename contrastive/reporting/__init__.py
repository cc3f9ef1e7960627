"""Showing results: in the terminal, as pages and pictures, and in W&B."""
