import json
import shutil

import pytest
import sacrebleu

from fairseq_caps.experiment import Translator

pytestmark = pytest.mark.slow


def later(lab, name, part, system="em"):
    path = lab.out / f"afterwards/{name}/systems/{system}/seed1/{part}.txt"
    return path.read_text("utf-8").splitlines()


def test_other_flags_leave_the_verdict_and_its_files(finished, capsys):
    before, files = finished.report(), finished.snapshot()
    assert finished.decode("--", "--beam", "1") == [
        f"translating news with {system} seed 1" for system in ("stock", "em")
    ]
    assert "Decoded afterwards with --beam 1: news" in capsys.readouterr().out
    changed = {path.name for path, content in files.items() if path.read_bytes() != content}
    assert changed == {f"report.{suffix}" for suffix in ("html", "json", "md", "tex")}
    sources = (finished.root / "text/news.en").read_text().splitlines()
    greedy = Translator(finished.out, system="em", beam=1).translate(sources)
    assert later(finished, "beam-1", "news") == greedy != finished.lines("em", "news")
    after = finished.report()
    assert [after[key] for key in ("verdict", "comparisons")] == [
        before["verdict"],
        before["comparisons"],
    ]
    assert "made afterwards: beam-1" in "".join(after["warnings"])
    for suffix in ("html", "md", "tex"):
        assert "Decoded afterwards" in (finished.out / f"report.{suffix}").read_text()
    assert finished.decode("--", "--beam", "1") == finished.run() == []
    with pytest.raises(SystemExit, match="give another --name"):
        finished.decode("--name", "beam-1", "--", "--beam", "3")

    finished.run("--", "--max-update", "95")  # what the shorter models wrote is theirs alone
    assert finished.report()["afterwards"] == []
    assert (finished.out / "earlier/max-update-94/afterwards/beam-1/decoding.json").exists()


def test_a_new_test_set_is_translated_as_a_prepared_one_is(finished):
    sides = [
        [*(finished.root / f"text/news.{lang}").read_text("utf-8").splitlines(), first]
        for lang in ("en", "de")
        for first in (finished.root / f"text/train.{lang}").read_text("utf-8").splitlines()[:1]
    ]
    table = finished.root / "fresh.tsv"
    table.write_text("".join(f"{a}\t{b}\r\n" for a, b in zip(*sides, strict=True)), "utf-8-sig")
    finished.decode("--test", table)
    table.unlink()
    found = later(finished, "fresh", "fresh")
    assert found[:-1] == finished.lines("em", "news")
    (decoding,) = finished.report()["afterwards"]
    bleu = decoding["comparisons"][0]["systems"][1]["bleu"]
    assert bleu == pytest.approx(sacrebleu.corpus_bleu(found, [sides[1]]).score)
    assert "1 of the 76 source sentences of fresh also occur" in "".join(decoding["warnings"])

    record = finished.out / "afterwards/fresh/decoding.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 2}))
    with pytest.raises(SystemExit, match="upgrade fairseq-caps"):
        finished.report()


def test_the_length_penalty_is_kept_or_chosen_anew(lab, original):
    lab.edit("[score]", "length_penalties = [0, 3]\n[score]")
    lab.run("--systems", "em", "--reuse", str(original.out))
    assert lab.decode("--test", "talks") == ["translating talks with em seed 1"]
    assert later(lab, "talks", "talks") == lab.lines("em", "talks")
    assert lab.decode("--", "--beam", "3") == ["translating dev, news with em seed 1"]
    assert lab.decode("--", "--lenpen", "1") == ["translating news with em seed 1"]


def test_a_test_set_seen_afterwards_fixes_the_endpoint_and_goes_with_its_model(lab, original):
    lab.edit('["news"]', '["dev"]')
    lab.run("--systems", "em", "--reuse", str(original.out))
    lab.decode("--test", "talks")
    lab.edit('["dev"]', '["talks"]')
    assert "[score] endpoint was" in lab.refused("--systems", "em")
    shutil.rmtree(lab.training("em"))
    lab.edit('["talks"]', '["dev"]')
    lab.run("--systems", "em", "--", "--max-update", "1")
    assert lab.report()["afterwards"] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give another test set"),
        ("--test missing", "missing.en does not exist"),
        ("--test news=text/other", "the run has a news"),
        ("--name ../up -- --beam 1", "--name ../up"),
        ("-- --baem 1", "unrecognized arguments"),
        ("-- --lenpen nan", "--lenpen is not a number"),
        ("-- --diverse-beam-groups 3", "does not divide the beam, 2"),
        ("-- --prefix-size 3", "show the references"),
        ("-- --model-overrides dict()", "plain values"),
    ],
)
def test_bad_input_writes_nothing(finished, monkeypatch, words, message):
    monkeypatch.chdir(finished.root)
    with pytest.raises(SystemExit, match=message):
        finished.decode(*words.split())
    assert not (finished.out / "afterwards").exists()
