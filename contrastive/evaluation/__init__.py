"""Features, probes, metrics and robustness. Everything here returns results and prints nothing."""
