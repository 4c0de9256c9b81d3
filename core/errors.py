"""The one exception that means "your input, not our bug"."""


class InputError(ValueError):
    """Bad input. The message says where, what was found, and what to do about it."""
