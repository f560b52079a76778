"""The user's own files: from a prefix to the files of a training, validation or test set."""

import itertools
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.errors import UsageError
from fairseq_caps.text import languages, markup
from fairseq_caps.text.languages import is_chinese
from fairseq_caps.text.lines import MAX_LINE_BYTES, collect_within_limits, iter_lines

_MARKUP = re.compile(r"\.(sgml?|xml)(\.gz)?$", re.I)
_SET_TAG = re.compile(r"<(srcset|refset|tstset)\b([^<>]*)>", re.I)
_SOURCE_LANG = re.compile(r"""srclang\s*=\s*["']?(\w+)""", re.I)


def language_file(prefix: Path, lang: str) -> Path | None:
    spellings = lang, lang.replace("_", "-")
    paths = (Path(f"{prefix}.{one}{suffix}") for one in spellings for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def training_files(place: Path, settings: Settings) -> list[Path]:
    found = [language_file(place, lang) for lang in settings.langs]
    if not any(found) and place.is_file():
        return [place]
    if not all(found):
        raise _missing(place, settings.langs[found.index(None)], settings)
    return [path for path in found if path]


def set_files(place: Path, job: PrepareJob) -> list[Path]:
    """The source and then the references; or one file that holds them all."""
    settings = job.settings
    source, target = _name_endings(settings)
    own = re.compile(rf"{re.escape(place.name)}[._-](?:{source}|{target})", re.I)
    siblings = sorted(place.parent.iterdir()) if place.parent.is_dir() else []
    siblings = [path for path in siblings if path.name.startswith(place.name) and path.is_file()]
    plain = [path for path in siblings if own.fullmatch(path.name)]
    roles = ("src", "source"), ("ref", "reference")
    for lang, aliases in zip(settings.langs, roles, strict=True):  # a language outranks a role
        if language_file(place, lang):
            others = [
                language_file(place, alias) for alias in aliases if alias not in settings.langs
            ]
            plain = [path for path in plain if path not in others]
    if not plain and place.is_file():
        return [place]
    marked = [
        path
        for path in siblings
        if _MARKUP.search(path.name) and path.name[len(place.name) :].startswith(tuple("._-"))
    ]
    inside = sorted(path for path in place.iterdir() if path.is_file()) if place.is_dir() else []
    for candidates in (plain, marked, inside):
        if found := pick_set_files(str(place), candidates, job):
            return found
    lacking = (
        settings.target_lang if language_file(place, settings.source_lang) else settings.source_lang
    )
    raise _missing(place, lacking, settings)


def _missing(place: Path, lang: str, settings: Settings) -> UsageError:
    if place.exists() and not place.is_dir() and not place.is_file():
        return UsageError(f"{place} is a pipe or a device; inputs are read twice, so give a file")
    return UsageError(
        f"{place}.{lang} does not exist; expected {place}.{settings.source_lang} and "
        f"{place}.{settings.target_lang} (or .gz), or a table {place}"
    )


def _name_endings(settings: Settings) -> tuple[str, str]:
    """How the names of a plain source and of a plain reference end. The group is its number."""
    source, target = (lang.replace("_", "[-_]") for lang in settings.langs)
    spellings = "|zh|cn|ch" if is_chinese(settings.source_lang) else ""
    ending = r"(?:\.txt)?(?:\.gz)?"
    return (
        rf"(?!{target}{ending}$)(?:{source}|(?:src|source)(?:\.{source})?{spellings}){ending}",
        rf"(?:{target}|ref|reference|ref\.{target})(?:[._-]?(\d\d?))?(?:\.{target})?{ending}",
    )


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
    sources = [path for path in candidates if source.search(path.name)]
    series: dict[tuple[Path, str], dict[int, Path]] = {}
    single = []
    for path in candidates:
        if path in sources or not (match := target.search(path.name)):
            continue
        if match[1] is None:
            single.append(path)
        elif path.suffix != ".gz" or path.with_suffix("") not in candidates:
            stem = path.parent, path.name[: match.start(1)]
            series.setdefault(stem, {})[int(match[1])] = path
    if not sources or not (single or series):
        return None
    if not series:
        return [_only(name, "source", sources), _only(name, "reference", single)]
    _only(name, "first reference", [numbered[min(numbered)] for numbered in series.values()])
    (numbered,) = series.values()
    first = min(min(numbered), 1)
    for number in range(first, max(numbered)):
        if number not in numbered:
            raise UsageError(
                f"{name}: there is {numbered[max(numbered)]} but no reference {number}"
            )
    references = [numbered[number] for number in sorted(numbered)]
    ((folder, start),) = series
    own = [p for p in single if p.parent == folder and p.name.startswith(start.rstrip("._-"))]
    if own and first == 1:  # ref, ref1, ref2; but wget numbers its copies so too
        references.insert(0, _only(name, "first reference", own))
        listed = ", ".join(path.name for path in references)
        job.warn(f"{Path(name).name}: {listed} are all read as references")
    elif single:
        job.warn(
            f"{Path(name).name}: the references are {references[0].name} to "
            f"{references[-1].name}; {single[0].name} is not read"
        )
    return [_only(name, "source", sources), *references]


def _only(name: str, what: str, paths: list[Path]) -> Path:
    paths = [path for path in paths if path.suffix != ".gz" or path.with_suffix("") not in paths]
    if len(paths) > 1:
        raise UsageError(
            f"{name}: {paths[0]} and {paths[1]} could each be the {what}; move one away"
        )
    return paths[0]


def _is_named(path: Path, lang: str) -> bool:
    """Whether it is the `de` of `news-ref.de.sgm`."""
    named = _MARKUP.sub("", path.name).rpartition(".")[2]
    is_pair = re.fullmatch("[a-z]{2,3}-[a-z]{2,3}", named)
    return named == lang or (not is_pair and languages.same(named, lang))


def _mteval_kinds(path: Path, settings: Settings) -> set[str]:
    """Which of a source and references in our direction the file holds."""
    lines = iter_lines(path, encoding="latin-1", max_bytes=2 * MAX_LINE_BYTES)  # as UTF-8 again
    text = "\n".join(collect_within_limits(itertools.islice(lines, 200_000), str(path)))
    if markup.is_wmt(text):
        ours = map(partial(_has_element, text), ("src", "ref"), settings.langs)
        return {"srcset", "refset"} if all(ours) else set()
    kinds = set()
    for kind, attributes in _SET_TAG.findall(text):
        # NIST's packages also hold Arabic and Urdu sets, and English to Chinese.
        given = _SOURCE_LANG.search(attributes)
        lang = given[1].lower() if given else "any"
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
    return any(not languages.differ(one, lang) for one in offered)
