"""WMT's test sets since 2021: each <doc> holds its <src>, and any <ref> and <hyp>."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from fairseq_caps.errors import UsageError
from fairseq_caps.text import languages
from fairseq_caps.text.lines import TextError
from fairseq_caps.text.segments import Key, SegmentSet, describe, one_line

Texts = dict[str, dict[Key, str]]  # by translator or system

_MAX_TAGS = 1_000_000  # each takes far more memory than its text


def parse(text: str, name: str, source_lang: str, target_lang: str) -> list[SegmentSet]:
    """Return the source, the references and the systems' outputs, with the segments to score.

    Test suites are left out and, if there are references, so are segments that lack one. A
    segment's references are moved to the front, so only the later ones have gaps.
    """
    documents = dict(_documents(_root(text, name), name))
    source = _texts(documents, "src", "", source_lang, name).get("", {})
    references = _texts(documents, "ref", "translator", target_lang, name)
    rows: dict[Key, list[str]] = {key: [] for key in source}
    for _, segments in sorted(references.items()):
        for key, line in segments.items():
            if key not in rows:
                raise UsageError(f"{name}: a reference has {describe(key)}, which its <src> lacks")
            if line:
                rows[key].append(line)
    scored = {
        key: "testsuite" not in documents[key[0]].attrib and bool(row or not references)
        for key, row in rows.items()
    }
    if not (keys := [key for key in source if scored[key]]):
        raise UsageError(f"{name} has no <seg> to score, outside its test suites")

    def scored_set(kind: str, label: str, segments: dict[Key, str]) -> SegmentSet:
        kept = {key: line for key, line in segments.items() if scored.get(key, True)}
        return SegmentSet(name, kind, label, kept, scored)

    sets = [scored_set("srcset", "", source)]
    for index in range(max(len(rows[key]) for key in keys)):
        column = {key: "".join(rows[key][index : index + 1]) for key in keys}
        sets.append(scored_set("refset", f"reference {index + 1}", column))
    systems = _texts(documents, "hyp", "system", target_lang, name)
    return sets + [scored_set("tstset", system, lines) for system, lines in systems.items()]


def _root(text: str, name: str) -> Element:
    if text.count("<") > _MAX_TAGS:
        raise UsageError(f"{name} is too large for a test set; the limit is {_MAX_TAGS:,} tags")
    start = len(text) - len(text.lstrip())
    try:
        return ElementTree.fromstring(text[start:])
    except ElementTree.ParseError as error:
        line = text.count("\n", 0, start) + error.position[0]
        raise TextError(f"not valid XML: {expat.ErrorString(error.code)}", name, line) from None


def _documents(root: Element, name: str) -> Iterator[tuple[str, Element]]:
    seen = set()
    for child in root:
        prefix = f"{child.get('id', '')}/" if child.tag == "collection" else ""
        for document in child.iter("doc"):
            if (docid := prefix + document.get("id", "")) in seen:
                raise UsageError(f"{name}: document {docid or 'with no id'} comes twice")
            seen.add(docid)
            yield docid, document


def _texts(documents: dict[str, Element], tag: str, author: str, lang: str, name: str) -> Texts:
    elements = [(docid, child) for docid, doc in documents.items() for child in doc.findall(tag)]
    wanted = _choose_language({child.get("lang", "") for _, child in elements}, lang, tag, name)
    texts: Texts = {}
    for docid, element in elements:
        if element.get("lang", "") not in wanted:
            continue
        segments = texts.setdefault(element.get(author, ""), {})
        for place, segment in enumerate(element.iter("seg"), 1):
            if (key := (docid, segment.get("id") or str(place))) in segments:
                raise UsageError(f"{name}: {describe(key)} comes twice in one <{tag}>")
            segments[key] = one_line("".join(segment.itertext()))
    return texts


def _choose_language(offered: set[str], lang: str, tag: str, name: str) -> set[str]:
    """Choose the `offered` language codes that are closest to `lang`, and refuse a tie."""
    fitting = {code for code in offered if not languages.differ(code, lang)}
    listed = " and ".join(sorted(filter(None, offered)))
    if listed and not fitting and tag != "hyp":
        raise UsageError(f"{name}: its <{tag}> is in {listed}, not {lang}")
    ranks = {code: languages.distance(lang, code) for code in fitting if languages.same(lang, code)}
    fitting -= {code for code, rank in ranks.items() if rank > min(ranks.values())}
    named = sorted(filter(None, fitting))
    if any(
        not languages.same(named[0], code) or languages.distance(named[0], code)
        for code in named[1:]
    ):
        flag = "--source-lang" if tag == "src" else "--target-lang"
        raise UsageError(f"{name} has <{tag}> in {listed}; choose one with {flag}")
    return fitting
