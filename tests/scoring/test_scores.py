import random

import pytest
from sacrebleu.metrics import BLEU, CHRF

from fairseq_caps.errors import OptionError
from fairseq_caps.scoring import Notice, compare, compare_scores, score
from fairseq_caps.scoring.protocols import Protocol


def scored(lines, refs, **options):
    return compare_scores(score({"s": [lines]}, refs, **options))


def assert_as_sacrebleu(result, lines, refs, lowercase=False, **options):
    bleu, chrf = BLEU(lowercase=lowercase, **options), CHRF(lowercase=lowercase)
    assert result["s"].bleu == pytest.approx(bleu.corpus_score(lines, refs).score, abs=1e-9)
    assert result["s"].chrf == pytest.approx(chrf.corpus_score(lines, refs).score, abs=1e-9)
    assert result.signature == str(bleu.get_signature())
    assert result.chrf_signature == str(chrf.get_signature())


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("options", [{}, {"lowercase": True}, {"tokenize": "none"}])
def test_scores_and_signatures_are_sacrebleus(corpus, count, options):
    lines, refs = ["", *corpus.system(0)[1:]], [corpus.system(n + 1, 0.1) for n in range(count)]
    assert_as_sacrebleu(scored(lines, refs, **options), lines, refs, **options)


def test_tiny_corpora_are_smoothed_as_sacrebleu_smooths_them():
    rng = random.Random(0)

    def lines(least):
        return [" ".join(rng.choices("abcde", k=rng.randint(least, 6))) for _ in range(2)]

    for _ in range(150):
        hypotheses, refs = lines(0), [lines(1), lines(1)]
        assert_as_sacrebleu(scored(hypotheses, refs), hypotheses, refs)


def test_an_empty_reference_is_a_missing_one():
    lines, full = ["a b c d", "e f g h"], ["a b c d x x x x x x", "e f g h"]
    result = scored(lines, [full, [" ", "e f g h"]])
    assert_as_sacrebleu(result, lines, [full, [None, "e f g h"]])
    assert result["s"].ref_length == 14
    assert "nrefs:var" in result.signature


def test_a_sentence_with_no_reference_is_scored_as_by_sacrebleu():
    lines, refs = ["a b c d", "e"], [["a b c d", ""]]
    result = scored(lines, refs)
    assert_as_sacrebleu(result, lines, refs)
    assert [notice.code for notice in result.warnings] == ["no-reference"]


def test_sentence_chrf(corpus):
    runs = [corpus.system(0), corpus.system(1)]
    found = score({"s": runs}, [corpus.ref]).sentence_chrf("s")
    for run, row in zip(runs, found, strict=True):
        pairs = zip(run, corpus.ref, strict=True)
        assert row == pytest.approx([CHRF().sentence_score(h, [r]).score for h, r in pairs])


@pytest.mark.parametrize(("ref_length", "bleu"), [("closest", 77.88), ("shortest", 100)])
def test_nist_reference_length(ref_length, bleu):
    refs = [["Bye"], ["I ate an apple here"]]
    result = scored(["i ATE an apple"], refs, protocol="nist", ref_length=ref_length)
    assert result["s"].bleu == pytest.approx(bleu, abs=0.005)
    assert "case:lc" in result.signature
    assert ("reflen:shortest" in result.signature) == (ref_length == "shortest")
    assert ref_length in result.protocol_description


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "tokens"),
    [
        ("tokenized", '" A-b-c " , am 3. Mai & so .'),
        ("compound-split", '" A ##AT##-##AT## b-c " , am 3. Mai & so .'),  # one pass
    ],
)
def test_moses_protocols(protocol, tokens):
    lines = ["„A-b-c“, am 3. Mai & so."]
    result = scored(lines, [lines], protocol=protocol, target_lang="de-DE")
    assert result["s"].ref_length == len(tokens.split())
    assert "tok:moses-de" in result.signature
    assert not result.warnings


def test_the_language_comes_from_the_file_name_or_is_asked_for(corpus, write):
    named = scored(corpus.ref, write("test.en-fr.fr.txt", corpus.ref), protocol="tokenized")
    assert "tok:moses-fr" in named.signature
    assert not named.warnings
    with pytest.raises(ValueError, match="needs the language; name it with --target-lang"):
        scored(corpus.ref, write("ref", corpus.ref), protocol="tokenized")
    (notice,) = scored(corpus.ref, "ref", protocol="tokenized", target_lang="gx").warnings
    assert "abbreviations for 'gx'" in notice.message


@pytest.mark.slow
def test_chinese_gets_its_tokeniser_unless_another_is_named():
    lines, refs = ["我们今天去北京看朋友。"], [["我们明天去北京看 NBA 的朋友。"]]
    result = scored(lines, refs)
    assert_as_sacrebleu(result, lines, refs, tokenize="zh")
    assert not result.warnings
    (notice,) = scored(lines, refs, tokenize="13a").warnings
    assert "--tokenize zh" in notice.message
    with pytest.raises(ValueError, match="use --protocol sacrebleu --tokenize zh"):
        scored(lines, refs, protocol="tokenized", target_lang="zh")


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda line: line.replace("Hund", "Hu@@ nd"), "subwords"),
        (lambda line: line.replace(" ", " ▁"), "subwords"),
        (lambda line: line.replace("»", "&quot;"), "escapes"),
        (lambda line: line.replace("-", " @-@ "), "escapes"),
        (lambda line: line.replace(".", " ."), "tokenized"),
        (lambda line: line.replace("ü", "u\u0308"), "accents"),
        (str.lower, "case"),
    ],
)
def test_unfinished_hypotheses_are_warned_of(corpus, damage, code):
    with pytest.warns(UserWarning, match="^s "):
        result = compare({"s": [list(map(damage, corpus.ref))]}, [corpus.ref])
    (notice,) = result.warnings
    assert notice.code == code
    assert "--" not in notice.finding
    assert notice.message == "; ".join(filter(None, [notice.finding, notice.advice]))


def test_a_finding_is_the_message_without_its_advice_on_flags(corpus):
    (notice,) = compare_scores(
        score({"a; --b": [[line.lower() for line in corpus.ref]]}, [corpus.ref])
    ).warnings
    assert notice.finding == "a; --b is in lower case but the references are not"
    assert notice.advice == "--lowercase ignores case"
    assert Notice(code="mine", message="a; --b").finding == "a; --b"


def test_a_mark_that_belongs_to_the_sentence_is_not(corpus):
    lines = ["Schreibe &amp; für das Zeichen.", *corpus.ref]
    assert not scored(lines, [lines]).warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "bleu"}, "choose from sacrebleu, nist"),
        ({"ref_length": "shortest"}, "--ref-length shortest: needs protocol nist"),
        ({"protocol": "tokenized", "tokenize": "13a"}, "--tokenize 13a: .* with Moses"),
        ({"protocol": "tokenized", "target_lang": "German"}, "a code such as de"),
        ({"tokenize": "flores200"}, "choose from"),
        ({"test": "t"}, "--test t"),
        ({"resamples": 0}, "--resamples 0"),
        ({"seed": -1}, "--seed -1"),
        ({"length_bins": [20, 10]}, "rising"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        compare({"s": [["a"]]}, [["a"]], **options)


@pytest.mark.parametrize(
    ("options", "flag", "value"),
    [
        ({"name": "bleu"}, "--protocol", "bleu"),
        ({"ref_length": "shortest"}, "--ref-length", "shortest"),
        ({"name": "tokenized", "tokenize": "13a"}, "--tokenize", "13a"),
    ],
)
def test_a_caller_can_rename_a_protocols_option(options, flag, value):
    with pytest.raises(OptionError) as caught:
        Protocol(**options)
    assert (caught.value.option, caught.value.value) == (flag, value)
    assert "--" not in str(caught.value.renamed("mine"))


def test_scores_by_length_are_those_of_the_subsets(corpus):
    runs, source = [corpus.system(0), corpus.system(1)], ["w " * n for n in range(60)]
    result = compare({"s": runs}, [corpus.ref], source=source, length_bins=[10, 40, 59, 80])
    assert [b.label for b in result.by_length] == ["0-10", "11-40", "41-59"]
    for bucket in result.by_length:
        part = slice(bucket.low, bucket.high + 1)
        each = [BLEU().corpus_score(run[part], [corpus.ref[part]]).score for run in runs]
        assert bucket.bleu["s"] == pytest.approx(sum(each) / 2)
        assert bucket.sentences == len(source[part])


@pytest.mark.parametrize(
    ("source", "unit", "label"),
    [("我们 明天 去 北京 看 朋友", "words", "0-7"), ("我们明天去北京看朋友", "characters", "8+")],
)
def test_the_length_of_a_chinese_source(source, unit, label):
    (bucket,) = compare({"s": [["a"]]}, [["a"]], source=[source], length_bins=[7]).by_length
    assert (bucket.unit, bucket.label) == (unit, label)
