import json
import os
import re
import shlex
from pathlib import Path

import pytest

from fairseq_caps.cli import main
from fairseq_caps.corpora import known, options
from fairseq_caps.corpora.toy import sentence_pairs
from fairseq_caps.experiment.starter import sizes
from fairseq_caps.experiment.store import recipe_files

PAIRS = sentence_pairs(340, seed=0)
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with a name that needs quoting, and corpus.{en,de} in it."""
    folder = tmp_path / 'my "déjà", {{ vu }} #1'
    folder.mkdir()
    monkeypatch.chdir(folder)
    write("corpus", PAIRS[:300])
    return folder


def write(prefix, pairs, langs=("en", "de"), encoding="utf-8"):
    for lang, lines in zip(langs, zip(*pairs, strict=True), strict=True):
        Path(f"{prefix}.{lang}").write_text("".join(f"{line}\n" for line in lines), encoding)


@pytest.fixture
def init(capsys, tmp_path):
    """Saves the recipe in another folder, and gives it with what was said."""

    def run(words, langs="en de"):
        source, target = langs.split()
        main(["init", *words.split(), "--source-lang", source, "--target-lang", target])
        printed = capsys.readouterr()
        (tmp_path / "my.toml").write_text(printed.out, "utf-8")
        return recipe_files.load(tmp_path / "my.toml"), printed.err

    return run


def read(recipe):
    """The text that a run of the recipe would get, from another folder."""
    os.chdir("..")
    job = options.resolve(**recipe.data)
    corpus = known.definitions()["custom"].locate(job)
    parts = {"train": [pair for bitext in corpus.read_train(None) for pair in bitext.pairs()]}
    for name in corpus.set_inputs:
        segments = corpus.read_set(name)
        parts[name] = list(zip(segments.source, *segments.references, strict=True))
    return parts


def test_a_corpus_alone_is_split(init):
    recipe, said = init("corpus")
    assert list(recipe.systems) == ["stock", "dynamic", "em"]
    assert recipe.score.endpoint == ["test"]
    assert "drawn at random" in recipe.notes[-1]
    parts = read(recipe)
    assert list(parts) == ["train", "valid", "test"]
    assert sorted(pair for part in parts.values() for pair in part) == sorted(PAIRS[:300])
    assert "wrote corpus-split, which the recipe reads: 255 pairs for training, 15 for" in said
    assert "warning: 255 pairs are too few" in said


def test_repeating_is_safe_until_the_corpus_changes(init, folder):
    first, _ = init("corpus")
    (folder / "corpus-split/valid.de").unlink()
    assert init("corpus")[0].table == first.table
    before = {path: path.read_bytes() for path in (folder / "corpus-split").iterdir()}
    assert folder / "corpus-split/valid.de" in before
    write("corpus", PAIRS)
    with pytest.raises(SystemExit, match="name another --split-dir"):
        init("corpus")
    assert {path: path.read_bytes() for path in (folder / "corpus-split").iterdir()} == before
    assert init("corpus --split-dir a/b")[0].data["valid"] == str(folder / "a/b/valid")


def test_given_sets_are_read_where_they_lie(init, folder):
    for name, pairs in {"all": PAIRS[:300], "dev": PAIRS[300:320], "news": PAIRS[320:]}.items():
        Path(f"{name}.tsv").write_text("".join(f"{de}\t{en}\n" for en, de in pairs), "cp1252")
    before = set(folder.iterdir())
    recipe, _ = init("all.tsv --valid dev.tsv --test news.tsv --columns 2,1 --encoding de=cp1252")
    assert set(folder.iterdir()) == before
    assert recipe.score.endpoint == ["news"]
    assert read(recipe) == {"train": PAIRS[:300], "dev": PAIRS[300:320], "news": PAIRS[320:]}


def test_a_set_keeps_the_name_that_it_is_given(init, tmp_path):
    write("dev", PAIRS[300:320])
    write("news", PAIRS[320:])
    with pytest.raises(SystemExit, match="has a comma; omit talks="):
        init("corpus --valid dev --test talks=news")
    write(tmp_path / "news", PAIRS[320:])
    recipe, _ = init(f"corpus --valid dev --test talks={tmp_path}/news")
    assert read(recipe)["talks"] == PAIRS[320:]


@pytest.mark.parametrize(
    ("flag", "given", "drawn"), [("valid", "valid", "test"), ("test", "test", "valid")]
)
def test_only_the_lacking_set_is_held_out(init, flag, given, drawn):
    write("corpus", PAIRS[:300], encoding="cp1252")
    rows = [(en, de, de.upper()) for en, de in PAIRS[300:]]
    write("test", rows, ("en", "de0", "de1"), "cp1252")
    parts = read(init(f"corpus --{flag} test --encoding de=cp1252")[0])
    assert parts[given] == rows
    assert parts[drawn]
    assert sorted(parts["train"] + parts[drawn]) == sorted(PAIRS[:300])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("missing", "missing.en does not exist"),
        ("corpus --split-dir corpus.en", "this is a file"),
        ("corpus --valid corpus --test news=corpus", "also in the validation set"),
        ("corpus --valid a --test b --split-dir c", "--split-dir has no use"),
        ("corpus --test loose", "looks tokenised"),
        ("loose", "too few of the 40 pairs"),
    ],
)
def test_bad_input_writes_nothing(init, folder, capsys, words, cause):
    write("loose", [(en.replace(".", " ."), de) for en, de in PAIRS[300:]])
    before = set(folder.iterdir())
    with pytest.raises(SystemExit, match=f"^error: .*{cause}"):
        init(words)
    assert not capsys.readouterr().out
    assert set(folder.iterdir()) == before


def test_a_target_without_spaces_is_scored_by_characters(init):
    thai = {ord("a") + n: 0xE01 + n for n in range(26)} | dict.fromkeys(map(ord, " ."))
    write("corpus", [(en, en.lower().translate(thai)) for en, _ in PAIRS], ("en", "th"))
    assert init("corpus", "en th")[0].score.tokenize == "char"


def test_thousands_of_characters_each_get_a_piece():
    lines = ["".join(chr(0x4E00 + (7 * n + k) % 4000) for k in range(7)) for n in range(4000)]
    measures = sizes.measure((("a" * 20, line) for line in lines), 4000)
    assert measures.vocabulary == 2000 + 4000
    assert measures.tokens == 4000 * (7 * 3 / 4 + 1)


def test_long_sentences_make_a_larger_corpus_and_are_kept():
    short, long = (sizes.measure([("abc " * n, "abc " * 2 * n)] * 2000, 2000) for n in (10, 200))
    assert (short.size.name, short.max_length) == ("xs", 250)
    assert (long.size.name, long.max_length, long.max_length_ratio) == ("m", 800, 4)


def test_a_large_sorted_corpus_is_measured_evenly(monkeypatch):
    monkeypatch.setattr(sizes, "_SAMPLE", 100)
    measures = sizes.measure((("a", "abcd" * (n // 100 + 1)) for n in range(5000)), 5000)
    assert measures.tokens == pytest.approx(5000 * (25.5 + 1), rel=0.02)


def test_whole_documents_are_refused():
    with pytest.raises(ValueError, match="one sentence a line"):
        sizes.measure([("word " * 1000, "mot")], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tokens", "name", "width", "updates"),
    [
        (50_000, "xs", 128, 1500),
        (190_000, "s", 128, 3000),
        (550_000, "m", 128, 4000),
        (5_000_000, "l", 512, 36_500),
        (150_000_000, "xl", 512, 100_000),
    ],
)
def test_fairseq_accepts_every_size(init, monkeypatch, capsys, tokens, name, width, updates):
    from fairseq.options import get_training_parser, parse_args_and_arch

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    measures = sizes.Measures(tokens // 30, tokens, 80, long_sentence=60, length_ratio=1)
    monkeypatch.setattr(sizes, "measure", lambda *_: measures)
    assert f"size {name}," in init("corpus")[1]
    for gpus in "04":
        main(["run", "../my.toml", "--dry-run", "--gpus", gpus, "--seeds", "1"])
        commands = re.findall("fairseq-train (.*)", capsys.readouterr().out)
        assert len(commands) == 3
        args = parse_args_and_arch(get_training_parser(), shlex.split(commands[-1]))
        assert (args.caps_routing, args.encoder_embed_dim, args.max_update) == (
            "em",
            width,
            updates,
        )
        batch = args.max_tokens * args.update_freq[0] * args.distributed_world_size
        assert batch == measures.size.batch


@pytest.mark.slow
def test_the_recipe_reaches_a_report(init, fairseq, tmp_path):
    init("corpus")
    os.chdir(tmp_path)
    words = "run my.toml --gpus 0 --systems stock --seeds 1 -- --max-update 2 --warmup-updates 1"
    main([*words.split(), *fairseq.small.split()])
    assert json.loads(Path("runs/my/report.json").read_bytes())
    assert "drawn at random" in Path("runs/my/report.md").read_text("utf-8")


def test_tatoeba_gets_the_settings_that_were_measured(init, shared_data, fairseq):
    script = (ROOT / "study/split_tatoeba.py").read_text("utf-8")
    fairseq.python(script, shared_data / "tatoeba_zhen/cmn.txt", "t")
    _, said = init("t/train --valid t/valid --test t/test", "zh en")
    assert "size s, with 6,000 pieces and 3,000 updates of 2,048 tokens" in said
