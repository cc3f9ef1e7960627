"""The studies behind docs/studies.md. `scripts/study.py` runs them."""
