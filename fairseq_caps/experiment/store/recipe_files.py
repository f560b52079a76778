"""Recipe files: those that come with the package, and the user's."""

import sys
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.text.lines import read_lines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SHIPPED = Path(__file__).parents[1] / "recipes"


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"), key=lambda p: p.stem)}


def locate(given: str) -> Path:
    """The file of a shipped recipe's name, or of a path."""
    if given in shipped():
        return shipped()[given]
    if not Path(given).is_file():
        raise UsageError(
            f"{given} is neither a file nor one of the recipes: {', '.join(shipped())}"
        )
    return Path(given)


def read_text(path: Path) -> str:
    return "".join(f"{line}\n" for line in read_lines(path))


def load(path: Path) -> Recipe:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    return Recipe.from_table(table, path.stem, str(path))
