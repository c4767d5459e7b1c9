"""The error for mistakes that a user can mend."""


class UsageError(ValueError):
    """A setting, label or model file cannot be used. The message is one line that says what to change."""
