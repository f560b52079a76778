"""Translation memories in TMX: each <tu> has a <tuv> for each of its languages."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.cells import NotText, Record
from fairseq_caps.corpora.reading.formats import Format
from fairseq_caps.errors import UsageError
from fairseq_caps.text import languages
from fairseq_caps.text.lines import TextError, iter_blocks

Unit = list[tuple[str, Element]]  # each <tuv>, with its language's code in lower case

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the formatting codes of the original document, where <hi> holds text.
_CODES = ("bpt", "ept", "it", "ph", "ut")
_BREAK = re.compile(r"<(?:\w+:)?(?:br|tab)\b|\\(?:n|t|line|par|tab)\b|[\n\t]", re.I)


def read(path: Path, job: PrepareJob) -> Iterator[Record]:
    # Which code stands for a language depends on the other codes, wherever they first come.
    offered = dict.fromkeys(tuple(code for code, _ in unit) for unit in _units(path, job))
    if not offered:
        return
    langs = job.settings.langs
    chosen = [_choose(path, list(offered), side, job) for side in (0, 1)]
    for number, unit in enumerate(_units(path, job), 1):
        codes = tuple(code for code, _ in unit)
        sources, targets = (
            [_text(variant) for code, variant in unit if code == choice[codes]] for choice in chosen
        )
        if len(set(sources)) > 1:
            sources = [NotText(f"several texts in {langs[0]}")]
        source = sources[0] if sources else NotText(f"nothing in {langs[0]}")
        yield number, [source, *(targets or [NotText(f"nothing in {langs[1]}")])]


def _choose(
    path: Path, units: list[tuple[str, ...]], side: int, job: PrepareJob
) -> dict[tuple[str, ...], str | None]:
    """For each list of codes that some unit has, choose the code to read for one side."""
    lang, other = job.settings.langs[side], job.settings.langs[1 - side]
    offered = sorted({code for codes in units for code in codes})
    ranks = _varieties(offered, lang, other)
    if not ranks:
        listed = ", ".join(filter(None, offered)) or "no language"
        raise UsageError(f"{path} has nothing in {lang}; its units are in {listed}")
    chosen = {}
    for codes in units:
        present = sorted(ranks.keys() & codes, key=lambda code: (ranks[code], code))
        if present[1:] and ranks[present[0]] == ranks[present[1]]:
            flag = ("--source-lang", "--target-lang")[side]
            raise UsageError(f"{path} has {present[0]} and {present[1]}; choose one with {flag}")
        chosen[codes] = present[0] if present else None
    used = sorted(filter(None, set(chosen.values())))
    if len(set(filter(None, map(languages.region, [lang, *used])))) > 1:
        job.warn(f"{path.name}: {lang} is read from {' and '.join(used)}")
    return chosen


def _varieties(offered: list[str], lang: str, other: str) -> dict[str, int]:
    """Rank the codes that may stand for `lang`: of one script and, if it names one, one region."""

    def rank(code: str, wanted: str) -> int:
        if code.replace("-", "_") == wanted.lower():
            return -1
        return languages.distance(wanted, code) if languages.same(wanted, code) else 1000

    ranks = {code: rank(code, lang) for code in offered if rank(code, lang) < rank(code, other)}
    kept: dict[str, int] = {}
    for code in sorted(ranks, key=ranks.__getitem__):
        regions = set(filter(None, map(languages.region, [*kept, code])))
        mixes_regions = languages.region(lang) and len(regions) > 1
        if not mixes_regions and not any(languages.differ(code, closer) for closer in kept):
            kept[code] = ranks[code]
    return kept


def _units(path: Path, job: PrepareJob) -> Iterator[Unit]:
    """Stream the units. Python's parser never opens a DTD or an external entity."""
    builder = ElementTree.TreeBuilder()
    document = builder.start("document", {})  # shows the tree while it grows
    parser = ElementTree.XMLParser(target=builder)
    skipped = None  # blank lines before the XML declaration
    try:
        for block in iter_blocks(path, job.settings.encoding, job.settings.langs):
            if skipped is None:
                skipped, block = block.removesuffix(block.lstrip()).count("\n"), block.lstrip()
            parser.feed(block)
            for body in document.findall("*/{*}body"):
                yield from _units_in(body[:-1])  # the last may be unfinished
                del body[:-1]
        if skipped is None:
            return
        parser.close()
    except ElementTree.ParseError as error:
        problem = f"not valid XML: {expat.ErrorString(error.code)}"
        if "undefined entity" in problem:
            problem += "; no DTD or other file is opened, so write the entity's text out"
        raise TextError(problem, str(path), (skipped or 0) + error.position[0]) from None
    if _name(document[0]) != "tmx":
        raise UsageError(f"{path} is not TMX, for it begins with <{_name(document[0])}>")
    yield from _units_in([document])


def _units_in(elements: list[Element]) -> Iterator[Unit]:
    for element in elements:
        for unit in [element] if _name(element) == "tu" else element.findall(".//{*}tu"):
            yield [(_code(child), child) for child in unit if child.tag.endswith("tuv")]


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _code(variant: Element) -> str:
    return (variant.get(_XML_LANG) or variant.get("lang", "")).strip().lower()


def _text(variant: Element) -> str:
    return " ".join([_without_codes(child) for child in variant if child.tag.endswith("seg")])


def _without_codes(segment: Element) -> str:
    if not len(segment):
        return segment.text or ""
    for code in [element for element in segment.iter() if _name(element) in _CODES]:
        is_break = code.get("type") == "lb" or _BREAK.search(code.text or "")
        code.text, code[:] = " " if is_break else "", []
    return re.sub("  +", " ", "".join(segment.itertext())).strip(" ")


FORMAT = Format(suffixes=("tmx",), start=r"(?s)\s*(<[?!].*>\s*)?<tmx[\s>]", unit="unit", read=read)
