"""The settings, how they are parsed, and the one place where defaults are resolved."""
