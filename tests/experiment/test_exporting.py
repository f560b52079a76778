import json
import shutil
import sys
from pathlib import Path

import pytest
import sacrebleu
import sentencepiece

import fairseq_caps
from fairseq_caps.cli import main
from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import Translator

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"


def export(lab, *words):
    main(["export", str(lab.out), "--out", str(lab.root / "shared"), *words])
    return lab.root / "shared"


def assert_private(folder, *secrets):
    for path in filter(Path.is_file, folder.rglob("*")):
        for secret in (*secrets, Path(fairseq_caps.__file__).parents[1], sys.prefix):
            assert str(secret).encode() not in path.read_bytes(), (path, secret)


def test_an_export_translates_alone_and_tells_nothing_private(finished, original, fairseq, damage):
    folder = export(finished, "--system", "em")
    assert sorted(path.name for path in folder.rglob("*.*")) == [
        *("README.md", "bpe.codes", "dict.de.txt", "dict.en.txt", "export.json", "model.pt"),
    ]
    sources, references = (
        (finished.root / f"text/news.{x}").read_text("utf-8") for x in ("en", "de")
    )
    assert_private(folder, original.root, finished.root, references.partition("\n")[0])
    expected, bleu = finished.lines("em", "news"), sacrebleu.BLEU()
    card = (folder / "README.md").read_text("utf-8")
    assert (
        f"| news | 75 | {bleu.corpus_score(expected, [references.splitlines()]).score:.2f} |"
        in card
    )
    assert str(bleu.get_signature()) in card
    assert "English to German" in card
    with pytest.raises(SystemExit, match="not empty"):
        export(finished)

    shutil.rmtree(finished.out)
    command = [sys.executable, "-m", "fairseq_caps", "translate", str(folder), "--nbest", "2"]
    done = fairseq.run(command, input=sources + "\n", env={"PYTHONWARNINGS": ""})
    said = [line for line in done.stderr.splitlines() if "was cut at the limit" not in line]
    assert said == ["translating with em seed 1"]
    lines = done.stdout.split("\n")[:-1]
    assert lines[::2] == [*expected, ""]
    assert lines[1::2] != lines[::2]
    with pytest.raises(UsageError, match="it has em seed 1"):
        Translator(folder, system="stock")
    damage(folder / "model.pt")
    with pytest.raises(UsageError, match="is not the file that was exported"):
        Translator(folder)


def test_a_users_subword_model_and_plugin(lab, tutorial, registry):
    prefix = lab.root / "own"
    text = [lab.root / f"text/train.{lang}" for lang in ("en", "de")]
    sentencepiece.SentencePieceTrainer.train(
        input=text, model_prefix=prefix, vocab_size=100, minloglevel=2
    )
    assert str(lab.root).encode() in prefix.with_suffix(".model").read_bytes()
    lab.edit("moses = true\nvocab_size = 60", 'subword_model = "own.model"')
    lab.edit("seeds = [1]", f'seeds = [1]\nplugins = ["{tutorial / "mine.py"}"]')
    lab.edit("--caps-routing em", "--caps-routing halved")
    before = registry._mergers.copy()
    lab.run("--systems", "em", "--", "--max-update", "20", "--tensorboard-logdir", str(prefix))
    folder = export(lab)
    assert_private(folder, lab.root, tutorial)
    registry._mergers = before
    with pytest.raises(UsageError, match="--trust-plugins"):
        Translator(folder)
    sources = (lab.root / "text/news.en").read_text().splitlines()
    assert Translator(folder, trust_plugins=True).translate(sources) == lab.lines("em", "news")
    assert list(map(Translator(folder, trust_plugins=True)._model._source.encode, sources)) == list(
        map(Prepared(lab.out / "data").encode, sources)
    )


def test_the_search_can_be_changed():
    folder, lines = FIXTURES / "export1", ["The dog sleeps.", "A man.", "The cat sees a dog."]
    short, long = (Translator(folder, beam=20, lenpen=one).translate(lines) for one in (-5, 5))
    assert len("".join(short)) < len("".join(long))
    with pytest.raises(ValueError, match="--nbest 3: give 1 to 2"):
        Translator(folder).nbest(lines, 3)
    for wrong in ({"beam": 0}, {"lenpen": float("nan")}):
        with pytest.raises(ValueError, match=f"--{min(wrong)}"):
            Translator(folder, **wrong)


def test_the_first_format_opens(tmp_path):
    lines = (FIXTURES / "run1/data/raw/news.en").read_text("utf-8").splitlines()
    stored = Translator(FIXTURES / "export1")
    run = Translator(FIXTURES / "run1", system=stored.system, seed=stored.seed)
    assert stored.translate(lines) == run.translate(lines)
    record = shutil.copytree(FIXTURES / "export1", tmp_path / "later") / "export.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 2}))
    with pytest.raises(UsageError, match="upgrade fairseq-caps"):
        Translator(record.parent)
