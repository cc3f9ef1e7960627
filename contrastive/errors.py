"""The error that a user can put right."""


class UserError(Exception):
    """A fault in the input or the settings. Its message is one line that names the cause."""
