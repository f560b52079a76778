import gzip
import json

import pytest

from fairseq_caps.errors import UsageError

PAIRS = [('A "dog".', "Ein Hündchen 🐕."), ("A cat.", "Eine Katze.")]


def lines(*objects):
    return "".join(f"{json.dumps(value)}\n" for value in objects)


FLAT = lines(*({"en": en, "de": de} for en, de in PAIRS))


@pytest.mark.parametrize(
    "form",
    [
        lambda en, de: {"de": de, "en": en},
        lambda en, de: {"id": "7", "en": "not this", "translation": {"de": de, "fr": "", "en": en}},
        lambda en, de: {"source": "wiki", "German": de, "English": en, "score": 0.5, "tags": []},
        lambda en, de: {"targetText": de, "sourceText": en, "meta": {"a": 1, "A": 2}},
        lambda en, de: {"translation": de, "original": en},
        lambda en, de: {"translation.deu_Latn": de, "translation.eng_Latn": en},
        lambda en, de: {"DE": de, "EN": en} if "cat" in en else {"en": en, "de": de},
    ],
)
def test_keys_name_the_languages(read, form):
    assert read(read.write("a.jsonl", lines(*(form(*pair) for pair in PAIRS)))) == PAIRS
    assert not read.warnings


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", FLAT),
        ("a.NDJSON.GZ", gzip.compress(FLAT.encode("utf-16"))),
        ("a.jsonl", "\ufeff" + FLAT.replace("\n{", "\r\n \r\n\ufeff{")),
        ("a.jsonl", FLAT + '{"en": null, "de": NaN}\n{}'),
    ],
    ids=range(4),
)
def test_as_tools_save_it(read, name, content):
    assert read(read.write(name, content)) == PAIRS


def test_numbers_and_line_breaks(read):
    path = read.write(
        "a.jsonl", FLAT + '{"en": 1.50, "de": 7}\n{"en": "a\\r\\nb\\n", "de": "c\\rd"}'
    )
    assert read(path) == [*PAIRS, ("1.50", "7"), ("a b", "c d")]


def test_several_references(read):
    text = lines({"src": "a", "references": ["b", "c"]}, {"src": "d", "references": ["e"]})
    assert read(read.write("a.jsonl", text)) == [("a", "b", "c"), ("d", "e", "")]
    text = lines({"en": "a", "de1": "b"}, {"en": "d", "de1": None, "de2": "e"})
    assert read.set(read.write("a.jsonl", text)) == [("a", "b"), ("d", "e")]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ('{"en": "a", "de": null}', "nothing under 'de'"),
        ('{"en": NaN, "de": "b"}', "nothing under 'en'"),
        ('{"fr": "a", "it": "b"}', "nothing under 'en'"),
        ('{"en": "a", "de": false}', "a truth value under 'de', not text"),
        ('{"en": ["a", "b"], "de": "c"}', "a list under 'en', not text"),
        ('{"en": "a", "de": {"text": "b"}}', "an object under 'de', not text"),
        ('{"en": "a", "de": "b", "de": "c"}', "two values for 'de'"),
        ('{"en": "a \\ud83d", "de": "b"}', "a broken character"),
    ],
)
def test_a_line_without_text_is_never_lost_in_silence(read, line, found):
    path = read.write("a.jsonl", f"{FLAT}\n{line}\n")
    assert read.training(path) == PAIRS
    assert read.warnings == [
        f"a.jsonl: 1 of 3 lines are left out, since they lack a text; line 4 has {found}"
    ]
    with pytest.raises(UsageError, match=f"line 4 has {found}; no segment"):
        read.set(path)


def test_keys_that_name_no_language_are_chosen_by_number(read):
    path = read.write("a.jsonl", lines(*({"id": 1, "output": b, "input": a} for a, b in PAIRS)))
    for columns in None, "3,4":
        with pytest.raises(UsageError, match=r"--columns says.*: 1 'id', 2 'output', 3 'input'"):
            read(path, columns=columns)
    assert read(path, columns="3,2") == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines({"source": "wiki", "text": "A.", "target": "B."}) * 9, "'source' holds numbers or"),
        (lines({"src": 1, "tgt": "B."}), "'src' holds numbers or labels"),
        (lines({"src": "A.", "target": "B.", "ref": "C."}), "may be a system's output"),
        (lines({"en": "a", "fr": "b"}), "do not give one for en and one for de"),
        (FLAT + '{"en": "a", "de": "b', "line 3: not valid JSON"),
        (FLAT.replace("\n", ""), "line 1: not valid JSON .Extra data"),
        (lines(["a", "b"]), "line 1: not a JSON object"),
        (json.dumps([{"en": "a", "de": "b"}]), r"as with jq -c '\.\[\]'"),
        (json.dumps({"en": "a", "de": "b"}, indent=2), r"as with jq -c \."),
        (lines({"en": {"0": "a"}, "de": {"0": "b"}}), "line 1 has an object under 'en'"),
    ],
    ids=range(10),
)
def test_faults_are_named(read, text, message):
    for role in read.training, read.set:
        with pytest.raises(UsageError, match=message):
            role(read.write("a.json", text))
