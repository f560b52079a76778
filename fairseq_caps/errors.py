"""The error for bad input."""


class UsageError(SystemExit, ValueError):
    """Bad input, told in one line.

    fairseq's commands catch nothing, so only a `SystemExit` gets out of them without a traceback.
    Programs catch it as a `ValueError`.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = f"error: {message}"
