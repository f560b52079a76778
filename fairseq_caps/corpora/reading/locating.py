"""The user's own files: from a prefix to the files of a training, validation or test set."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.errors import UsageError
from fairseq_caps.text import languages, markup
from fairseq_caps.text.languages import is_chinese
from fairseq_caps.text.lines import MAX_LINE_BYTES, collect_within_limits, iter_lines

# How the name of a plain file ends, before any .txt or .gz. The group is a reference's number.
_ENDINGS = {
    # news.en, news.src, news.src.en; never the target's code, should that be "src"
    "source": r"(?!{target}{tail}$)(?:{source}|(?:src|source)(?:\.{source})?{aliases}){tail}",
    # news.de, news.de0, news.ref0, news.ref.de, news.ref0.de
    "reference": r"(?:{target}|ref|reference|ref\.{target})(?:[._-]?(\d\d?))?(?:\.{target})?{tail}",
}
_MARKUP = re.compile(r"\.(sgml?|xml)(\.gz)?$", re.I)
_SET_TAG = re.compile(r"<(srcset|refset|tstset)\b([^<>]*)>", re.I)
_SOURCE_LANG = re.compile(r"""srclang\s*=\s*["']?(\w+)""", re.I)


def language_file(prefix: Path, lang: str) -> Path | None:
    spellings = lang, lang.replace("_", "-")
    paths = (Path(f"{prefix}.{code}{suffix}") for code in spellings for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def training_files(place: Path, settings: Settings) -> list[Path]:
    """Return a file for each language, or the one file that holds both."""
    paths = [language_file(place, lang) for lang in settings.langs]
    if not any(paths) and place.is_file():
        return [place]
    if not all(paths):
        raise _missing(place, settings.langs[paths.index(None)], settings)
    return list(filter(None, paths))


def set_files(place: Path, job: PrepareJob) -> list[Path]:
    """Return the source and then the references, or the one file that holds them all."""
    settings = job.settings
    source, target = _name_endings(settings)
    plain_name = re.compile(rf"{re.escape(place.name)}[._-](?:{source}|{target})", re.I)
    siblings = sorted(place.parent.iterdir()) if place.parent.is_dir() else []
    siblings = [path for path in siblings if path.name.startswith(place.name) and path.is_file()]
    plain = [path for path in siblings if plain_name.fullmatch(path.name)]
    roles = ("src", "source"), ("ref", "reference")
    for lang, aliases in zip(settings.langs, roles, strict=True):
        if language_file(place, lang):  # news.en outranks news.src
            outranked = [language_file(place, name) for name in {*aliases} - {*settings.langs}]
            plain = [path for path in plain if path not in outranked]
    if not plain and place.is_file():
        return [place]
    starts = tuple(place.name + mark for mark in "._-")
    marked = [p for p in siblings if p.name.startswith(starts) and _MARKUP.search(p.name)]
    inside = sorted(path for path in place.iterdir() if path.is_file()) if place.is_dir() else []
    for candidates in (plain, marked, inside):
        if paths := pick_set_files(str(place), candidates, job):
            return paths
    has_source = language_file(place, settings.source_lang)
    raise _missing(place, settings.target_lang if has_source else settings.source_lang, settings)


def _missing(place: Path, lang: str, settings: Settings) -> UsageError:
    if place.exists() and not place.is_dir() and not place.is_file():
        return UsageError(f"{place} is a pipe or a device; inputs are read twice, so give a file")
    return UsageError(
        f"{place}.{lang} does not exist; expected {place}.{settings.source_lang} and "
        f"{place}.{settings.target_lang} (or .gz), or one file {place} with both"
    )


def _name_endings(settings: Settings) -> list[str]:
    """Fill in the patterns of a plain source's name and of a plain reference's."""
    source, target = (lang.replace("_", "[-_]") for lang in settings.langs)
    aliases = "|zh|cn|ch" if is_chinese(settings.source_lang) else ""
    parts = {"source": source, "target": target, "aliases": aliases, "tail": r"(?:\.txt)?(?:\.gz)?"}
    return [pattern.format(**parts) for pattern in _ENDINGS.values()]


def pick_set_files(name: str, candidates: Sequence[Path], job: PrepareJob) -> list[Path] | None:
    """Pick one set's source and references out of `candidates`. mteval files come first."""
    return _pick_mteval(name, candidates, job.settings) or _pick_plain(name, candidates, job)


def _pick_mteval(name: str, candidates: Sequence[Path], settings: Settings) -> list[Path] | None:
    marked = {
        path: _mteval_kinds(path, settings) for path in candidates if _MARKUP.search(path.name)
    }
    sources = [path for path, kinds in marked.items() if "srcset" in kinds]
    references = [path for path, kinds in marked.items() if "refset" in kinds]
    if not sources or not references:
        return None
    # A package may hold the set in other languages too, and both as SGML and as XML.
    sources = [p for p in sources if _is_named(p, settings.source_lang)] or sources
    references = [p for p in references if _is_named(p, settings.target_lang)] or references
    chosen = _only(name, "source", [p for p in sources if ".xml" in p.suffixes] or sources)
    references = [p for p in references if p.suffix == chosen.suffix] or references
    return [chosen, *(path for path in references if path != chosen)]


def _pick_plain(name: str, candidates: Sequence[Path], job: PrepareJob) -> list[Path] | None:
    source, target = (re.compile(rf"(?:^|[._-]){p}$", re.I) for p in _name_endings(job.settings))
    candidates = _without_packed_copies(candidates)
    sources = [path for path in candidates if source.search(path.name)]
    series: dict[tuple[Path, str], dict[int, Path]] = {}  # by folder and stem, then by number
    unnumbered = []
    for path in candidates:
        if path in sources or not (match := target.search(path.name)):
            continue
        if match[1] is None:
            unnumbered.append(path)
        else:
            series.setdefault((path.parent, path.name[: match.start(1)]), {})[int(match[1])] = path
    if not sources or not (unnumbered or series):
        return None
    if not series:
        return [_only(name, "source", sources), _only(name, "reference", unnumbered)]
    _only(name, "first reference", [numbered[min(numbered)] for numbered in series.values()])
    (((folder, stem), numbered),) = series.items()
    references = [numbered[number] for number in sorted(numbered)]
    if gaps := set(range(1, max(numbered))) - set(numbered):
        raise UsageError(f"{name}: there is {references[-1]} but no reference {min(gaps)}")
    alike = [p for p in unnumbered if p.parent == folder and p.name.startswith(stem.rstrip("._-"))]
    if alike and 0 not in numbered:  # ref, ref1, ref2; but wget numbers its copies so too
        references.insert(0, _only(name, "first reference", alike))
        listed = ", ".join(path.name for path in references)
        job.warn(f"{Path(name).name}: {listed} are all read as references")
    elif unnumbered:
        job.warn(
            f"{Path(name).name}: the references are {references[0].name} to "
            f"{references[-1].name}; {unnumbered[0].name} is not read"
        )
    return [_only(name, "source", sources), *references]


def _without_packed_copies(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if path.suffix != ".gz" or path.with_suffix("") not in paths]


def _only(name: str, role: str, paths: list[Path]) -> Path:
    """Return the one file that could have a role in a set, and refuse to guess between two."""
    first, *others = _without_packed_copies(paths)
    if others:
        raise UsageError(f"{name}: {first} and {others[0]} could each be the {role}; move one away")
    return first


def _is_named(path: Path, lang: str) -> bool:
    """Tell whether a file is named for a language, as news-ref.de.sgm is for de."""
    named = _MARKUP.sub("", path.name).rpartition(".")[2]
    is_pair = re.fullmatch("[a-z]{2,3}-[a-z]{2,3}", named)
    return named == lang or (not is_pair and languages.same(named, lang))


def _mteval_kinds(path: Path, settings: Settings) -> set[str]:
    """Return which of "srcset" and "refset" the file holds for this pair of languages."""
    # Only tags matter, and Latin-1 reads any bytes. Each may count as two towards the limit.
    lines = iter_lines(path, encoding="latin-1", max_bytes=2 * MAX_LINE_BYTES)
    text = "\n".join(collect_within_limits(itertools.islice(lines, 200_000), str(path)))
    if markup.is_wmt(text):
        source, target = settings.langs
        has_both = _has_element(text, "src", source) and _has_element(text, "ref", target)
        return {"srcset", "refset"} if has_both else set()
    kinds = set()
    for kind, attributes in _SET_TAG.findall(text):
        # NIST's packages also hold Arabic and Urdu sets, and English to Chinese.
        declared = _SOURCE_LANG.search(attributes)
        lang = declared[1].lower() if declared else "any"
        chinese = is_chinese(lang) or lang in ("any", "ch", "chinese", "mandarin")
        if chinese or not is_chinese(settings.source_lang):
            kinds.add(kind.lower())
    # WMT's hold both directions, and end their names with the language.
    if _is_named(path, settings.target_lang) and "src" in path.name.lower():
        kinds.discard("srcset")
    if _is_named(path, settings.source_lang) and "srcset" not in kinds:
        kinds.discard("refset")
    return kinds


def _has_element(text: str, tag: str, lang: str) -> bool:
    offered = set(re.findall(rf"""<{tag}\s[^<>]*?lang=["']([\w-]+)""", text))
    return any(not languages.differ(code, lang) for code in offered)
