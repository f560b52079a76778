"""Recipe files: those that come with the package, and the user's."""

import sys
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.config import DEFAULTS
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.text.lines import read_lines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SHIPPED = Path(__file__).parents[1] / "recipes"


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"), key=lambda p: p.stem)}


def locate(name_or_path: str) -> Path:
    """Find the file of a shipped recipe's name, or of a path."""
    if name_or_path in shipped():
        return shipped()[name_or_path]
    if not Path(name_or_path).is_file():
        raise UsageError(
            f"{name_or_path} is neither a file nor one of the recipes: {', '.join(shipped())}"
        )
    return Path(name_or_path)


def has_changed_since(run: Run, name_or_path: str) -> bool:
    """Tell whether this names a shipped recipe, of which the run has an earlier version."""
    is_earlier = run.config.defaults < DEFAULTS and run.recipe.name == name_or_path
    if not is_earlier or name_or_path not in shipped():
        return False
    return run.recipe.table != load(locate(name_or_path)).with_defaults_of(run.recipe).table


def read_text(path: Path) -> str:
    """Read a recipe. A shipped one is a template, so that similar ones can share their text."""
    if path.resolve().parent == _SHIPPED.resolve():
        import jinja2

        loader = jinja2.FileSystemLoader(_SHIPPED)
        templates = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
        return templates.get_template(path.name).render()
    return "".join(f"{line}\n" for line in read_lines(path))


def load(path: Path) -> Recipe:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    return Recipe.from_table(table, path.stem, str(path))
