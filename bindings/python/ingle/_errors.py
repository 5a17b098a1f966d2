"""The exceptions that Python has no type for. Other mistakes are a plain TypeError or ValueError."""


class Error(RuntimeError):
    """The cause is not in the arguments, but in the model, a file, the network or the machine."""


class TooLongError(ValueError):
    """The input has more tokens than the model's context holds."""


class ConstraintError(ValueError):
    """A grammar, pattern or schema is invalid, or allows no reply."""
