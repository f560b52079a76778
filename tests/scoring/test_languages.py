"""Each language gets a tokeniser that finds its words, or the score is refused."""

import sys

import pytest
import sacrebleu

from fairseq_caps.cli import main
from fairseq_caps.scoring import compare, protocols
from fairseq_caps.text.lines import read_lines

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

THAI = ["ฉันชอบกินข้าวและดื่มน้ำทุกวัน", "วันนี้อากาศดีมากจริงๆนะครับ"]


def by_sacrebleu(hypotheses, references, tokenize):
    texts = read_lines(hypotheses), [read_lines(references)]
    return pytest.approx(sacrebleu.corpus_bleu(*texts, tokenize=tokenize).score)


@pytest.mark.parametrize("lang", [None, "ja", "jpn_Jpan"])
def test_japanese_gets_mecab(cases, lang):
    pytest.importorskip("MeCab")
    hyp, ref = cases / "s5-japanese/hyp.txt", cases / "s5-japanese/ref.txt"
    result = compare({"s": hyp}, ref, target_lang=lang)
    assert result["s"].bleu == by_sacrebleu(hyp, ref, "ja-mecab")
    assert result["s"].bleu > 50
    assert not result.warnings


@pytest.mark.parametrize("lang", ["ko", "kor", "ko-KR"])
def test_korean_by_any_code(cases, lang):
    pytest.importorskip("mecab_ko")
    hyp, ref = cases / "02-codes/hyp.kor", cases / "02-codes/text.kor"
    assert compare({"s": hyp}, ref, target_lang=lang)["s"].bleu == by_sacrebleu(
        hyp, ref, "ko-mecab"
    )
    moses = compare({"s": hyp}, ref, target_lang=lang, protocol="tokenized")
    assert round(moses["s"].bleu, 2) == 42.81


def test_korean_is_known_by_its_script(cases):
    system, reference = {"s": cases / "02-codes/hyp.kor"}, cases / "02-codes/text.kor"
    result = compare(system, reference)
    assert result.to_dict() == compare(system, reference, target_lang="ko").to_dict()
    assert "tok:ko-mecab" in result.signature
    assert round(compare(system, reference, tokenize="13a")["s"].bleu, 2) == 42.81


def test_short_thai_phrases_are_refused_too():
    lines = ["ฉัน ชอบกินข้าว", "เขาไป โรงเรียน"]
    with pytest.raises(ValueError, match="--tokenize char"):
        compare({"s": [lines]}, [lines])


def test_without_mecab(cases, monkeypatch):
    real = protocols._sacrebleu_tokenizer
    lacking = lambda name: None if "mecab" in name else real(name)  # noqa: E731
    monkeypatch.setattr(protocols, "_sacrebleu_tokenizer", lacking)
    japanese, korean = cases / "s5-japanese/ref.txt", cases / "02-codes/text.kor"
    with pytest.raises(ValueError, match=r"use --tokenize char, or pip install 'sacrebleu\[ja\]'"):
        compare({"s": japanese}, japanese)
    with pytest.raises(ValueError, match=r"--tokenize ko-mecab: needs .*sacrebleu\[ko\]"):
        compare({"s": korean}, korean, tokenize="ko-mecab")
    with pytest.raises(ValueError, match=r"are Korean, and .* pip install 'sacrebleu\[ko\]'"):
        compare({"s": korean}, korean)


def test_unsplit_text_is_an_error_unless_the_tokeniser_was_named(write, capsys):
    argv = ["compare", write("hyp", THAI), "--ref", write("ref", THAI)]
    with pytest.raises(SystemExit, match=r"cannot split them; use --tokenize char"):
        main(argv)
    main([*argv, "--tokenize", "char"])
    assert "100.00" in capsys.readouterr().out
    main([*argv, "--tokenize", "13a"])
    out, err = capsys.readouterr()
    assert "tok:13a" in out
    assert "counts whole phrases as words" in err


def test_warnings_come_before_the_table(write, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr", sys.stdout)
    main(["compare", write("hyp", THAI), "--ref", write("ref", THAI), "--tokenize", "13a"])
    assert capsys.readouterr().out.startswith("warning: ")
