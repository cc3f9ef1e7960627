"""The ways to learn, one file for each."""
