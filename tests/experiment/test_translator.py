import io
import shutil

import pytest

from fairseq_caps.cli import main
from fairseq_caps.experiment import Translator
from fairseq_caps.experiment.backends.pieces import _split


@pytest.mark.slow
def test_a_moved_run_translates_as_the_run_did(finished):
    source = (finished.root / "text/news.en").read_text("utf-8").splitlines()
    shutil.rmtree(finished.root / "text")
    expected = (finished.training("em") / "translations/news.txt").read_text("utf-8").splitlines()
    assert len(set(expected)) > 3
    assert Translator(finished.out, system="em", cpu=True).translate(source) == expected


@pytest.mark.slow
def test_the_command_gives_one_line_for_each_line(finished, monkeypatch, capsys):
    lines = ["The dog sees the cat.", "", "  ", "a\u2028b\rc", "The dog sees. " * 200, "犬"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(lines).encode())))
    main(["translate", str(finished.out), "--buffer-size", "2", "--cpu"])
    printed = capsys.readouterr()
    output = printed.out.split("\n")
    assert [bool(line) for line in output] == [True, False, False, True, True, True, False]
    assert len(output[4]) > 100 * len(output[0])
    best = min(("stock", "em"), key=lambda name: finished.summary(name)["valid_loss"])
    told, warning = (line for line in printed.err.splitlines() if "cut at the limit" not in line)
    assert told == f"translating with {best} seed 1"
    assert "more than the model's 95 subwords, so it is translated in pieces" in warning


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("a b . c d e f g", ["a b .", "c d e f", "g"]),
        ("a b c d@@ e f", ["a b c", "d@@ e f"]),
        ("▁a ▁b ▁c ▁d e ▁f", ["▁a ▁b ▁c", "▁d e ▁f"]),
        ("▁私 。 彼 は 犬 だ 。", ["▁私 。", "彼 は 犬 だ", "。"]),
        ("▁a b <0xE8> <0xAA> <0x9E> c", ["▁a b", "<0xE8> <0xAA> <0x9E> c"]),
        ("a@@ b@@ c@@ d@@ e@@ f", ["a@@ b@@ c@@ d@@", "e@@ f"]),
    ],
)
def test_a_long_line_is_cut_at_sentences_then_at_words(text, pieces):
    assert [" ".join(piece) for piece in _split(text.split(), 4)] == pieces


@pytest.mark.slow
def test_wrong_requests_say_what_there_is(finished):
    with pytest.raises(ValueError, match="it has stock seed 1, em seed 1"):
        Translator(finished.out, seed=2)
    with pytest.raises(ValueError, match="is not a folder of fairseq-caps run"):
        Translator(finished.root)
    assert Translator(finished.out, lenpen=-1e-5).translate([""]) == [""]
    with pytest.raises(TypeError, match="a list of lines"):
        Translator(finished.out).translate("The dog.")
