"""The one error type for a user's mistakes."""


class UserError(ValueError):
    """Something the user can mend. The message is one line: ``file[:line]: cause; fix``."""
