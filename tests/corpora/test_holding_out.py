import random
import unicodedata

import pytest

from fairseq_caps.corpora import holding_out
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.errors import UsageError


def numbered(count):
    return [(f"Sentence {n}.", f"Phrase {n}.") for n in range(count)]


def hold_out(pairs, names=("valid", "test"), given=()):
    split = holding_out.hold_out(lambda: iter(pairs), names, given, lambda _: None)
    sets = {name: list(zip(s.source, *s.references, strict=True)) for name, s in split.sets.items()}
    return {"train": list(split.training_pairs()), **sets}, split


def sentences(pairs):
    return {"".join(filter(str.isalnum, line.lower())) for pair in pairs for line in pair}


def assert_disjoint(parts):
    found = list(map(sentences, parts.values()))
    assert sum(map(len, found)) == len(set().union(*found))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Don't go!", "don\u2019t  go"),
        ("Straße", "STRASSE"),
        ("café", unicodedata.normalize("NFD", "Café")),
        ("ılık", "ILIK"),  # noqa: RUF001
        ("iyi", "İYİ"),
        ("你好\uff01\uff11", "你 好 。1"),
    ],
)
def test_case_and_punctuation_make_no_other_sentence(first, second):
    assert holding_out.sentence_hash(first) == holding_out.sentence_hash(second)
    assert holding_out.sentence_hash(first) != holding_out.sentence_hash(f"{first} 2")


def test_distinct_pairs_are_all_used():
    parts, split = hold_out(numbered(1000))
    assert [len(part) for part in parts.values()] == [850, 50, 100]
    assert sorted(pair for part in parts.values() for pair in part) == sorted(numbered(1000))
    assert (split.kept, split.dropped) == (850, 0)


def test_the_sets_stop_growing():
    parts, _ = hold_out(numbered(21_000))
    assert [len(part) for part in parts.values()] == [18_000, 1000, 2000]


def test_no_variant_of_a_held_out_sentence_stays_on_either_side():
    pairs = numbered(600)
    pairs += [(f"SENTENCE {n}!", f"Autre {n}.") for n in range(200)]
    pairs += [(f"Other {n}.", f"phrase, {n}") for n in range(200, 400)]
    pairs += [(f"Phrase {n}.", f"Swapped {n}.") for n in range(400, 600)]
    parts, split = hold_out(pairs)
    assert_disjoint(parts)
    held = sentences(parts["valid"] + parts["test"])
    assert parts["train"] == [pair for pair in pairs if held.isdisjoint(sentences([pair]))]
    assert split.dropped == len(parts["valid"] + parts["test"])


def test_one_chain_through_the_whole_corpus_is_still_split():
    pairs = [(f"Sentence {n // 2}.", f"Phrase {(n + 1) // 2}.") for n in range(2000)]
    parts, _ = hold_out(pairs)
    assert_disjoint(parts)
    assert (len(parts["valid"]), len(parts["test"])) == (50, 100)
    assert len(parts["train"]) >= 2000 - 3 * 150


def test_boilerplate_copies_and_empty_lines_stay_in_training():
    junk = [("Click here.", f"Texte {n}.") for n in range(300)]
    junk += [(f"Copy {n}", f"copy {n}.") for n in range(300)]
    junk += [(f"Alone {n}.", "...") for n in range(5)]
    junk += [(f"Long {n} " * 1000, f"Court {n}") for n in range(50)]
    parts, _ = hold_out(junk + numbered(300))
    assert parts["train"][: len(junk)] == junk


def test_a_repeated_corpus_gives_the_same_sets():
    once, repeated = (hold_out(numbered(400) * times)[0] for times in (1, 20))
    assert repeated == {**once, "train": once["train"] * 20}


def test_neither_order_nor_direction_changes_the_split():
    pairs = numbered(2000)
    parts, _ = hold_out(pairs)
    assert all(30 < len({*parts["test"]} & {*pairs[n : n + 500]}) < 70 for n in range(0, 2000, 500))
    turned, _ = hold_out([pair[::-1] for pair in random.Random(0).sample(pairs, len(pairs))])
    for name, part in parts.items():
        assert {pair[::-1] for pair in turned[name]} == set(part)


def test_a_drawn_set_avoids_a_given_one():
    pairs = numbered(400)
    given = Segments(
        [source for source, _ in pairs[:150]], [[t.upper() for _, t in pairs[150:300]]]
    )
    parts, _ = hold_out(pairs, ["valid"], [given])
    assert len(parts["valid"]) == 20
    assert set(parts["valid"]) <= set(pairs[300:])


@pytest.mark.parametrize(
    "pairs", [numbered(199) * 9, [(f"S {n % 300}", f"P {n}") for n in range(6000)], [("", "")]]
)
def test_too_few_sentences_are_refused(pairs):
    with pytest.raises(UsageError, match="give --valid and --test"):
        hold_out(pairs)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def test_files_stay_in_step(tmp_path):
    sets = {"news": Segments(["a"], [["b"], ["c"]])}
    holding_out.write(tmp_path, [("x\ny", "é\u2028")], sets, ("en", "fr"))
    assert contents(tmp_path) == {
        **{"train.en": b"x y\n", "train.fr": "é\u2028\n".encode()},
        **{"news.en": b"a\n", "news.fr0": b"b\n", "news.fr1": b"c\n"},
    }


@pytest.mark.parametrize("name", ["train.en", "test.fr", "test.fr0"])
def test_nothing_is_written_beside_a_file_that_differs(tmp_path, name):
    (tmp_path / name).write_text("mine\n")
    with pytest.raises(UsageError, match=f"{name} exists"):
        holding_out.write(tmp_path, numbered(3), {"test": Segments(["a"], [["b"]])}, ("en", "fr"))
    assert contents(tmp_path) == {name: b"mine\n"}


def test_an_interruption_leaves_no_file(tmp_path):
    def interrupted():
        yield "a", "b"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        holding_out.write(tmp_path, interrupted(), {}, ("en", "fr"))
    assert contents(tmp_path) == {}
