"""The stages of a job, as functions: prepare, train, probe, report."""
