"""The errors for bad input. Each reads as one line, and keeps its facts as fields."""


class UsageError(ValueError):
    """Bad input. A command prints it as `error: ...` and exits; a program catches a ValueError."""


class OptionError(UsageError):
    """A wrong value. A caller that knows the option by another name says so with `renamed`."""

    def __init__(self, option: str, value: object, reason: str) -> None:
        super().__init__(option, value, reason)
        self.option, self.value, self.reason = option, value, reason

    def renamed(self, option: str) -> "OptionError":
        return OptionError(option, self.value, self.reason)

    def __str__(self) -> str:
        between = " " if self.option.startswith("-") else "="  # a flag, or a keyword
        return f"{self.option}{between}{self.value}: {self.reason}"


class NewerFormatError(UsageError):
    """Something that a later release stored, whose meaning this one cannot know."""

    def __init__(self, source: object, version: int, newest: int) -> None:
        super().__init__(source, version, newest)
        self.source, self.version, self.newest = source, version, newest

    def __str__(self) -> str:
        return (
            f"{self.source} has format version {self.version}, and this fairseq-caps reads up to "
            f"{self.newest}; upgrade fairseq-caps"
        )


def check_format_version(source: object, version: object, newest: int) -> None:
    """Let every version up to `newest` pass: what was stored opens in all later releases."""
    if type(version) is not int or version < 1:
        raise UsageError(f"{source} has format version {version!r}, which no release has written")
    if version > newest:
        raise NewerFormatError(source, version, newest)
