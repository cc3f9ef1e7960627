"""One file for each command: its settings, and a function that wires the other packages together."""
