import codecs

import pytest

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import recipe


def test_each_listed_recipe_prints_as_a_file_that_means_the_same(tmp_path, capsys):
    main(["recipes"])
    listing = capsys.readouterr().out
    assert len(recipe.shipped()) == 11
    for name, path in recipe.shipped().items():
        assert f"\n{name} " in f"\n{listing}"
        main(["recipes", name])
        (tmp_path / "copy.toml").write_text(capsys.readouterr().out)
        assert recipe.load(tmp_path / "copy.toml").table == recipe.load(path).table


def test_nist_decides_without_mt04_and_shows_the_published_mean_of_five():
    nist = recipe.load(recipe.locate("nist-zh-en"))
    assert set(nist.published.sets) - set(nist.endpoint) == {"mt04"}
    assert nist.published.protocol == nist.protocol == "nist"


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_recipe_saved_on_windows_reads_the_same(lab, mark, encoding):
    clean = recipe.load(lab.recipe)
    lab.recipe.write_bytes(mark + lab.recipe.read_text().replace("\n", "\r\n").encode(encoding))
    assert recipe.load(lab.recipe) == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds =", "seed =", "seed is an unknown key; did you mean seeds?"),
        ("average", "averag", "[train] averag is an unknown key"),
        ("em.flags", "em.flag", "[systems.em] flag is an unknown key"),
        ("vocab_size", "vocab_sise", "has no option vocab_sise"),
        ("format_version = 1", "format_version = 2", "upgrade fairseq-caps"),
        ("format_version = 1", "", "should be format_version = 1"),
        ("seeds = [1]", "seeds = 3", "seeds must be a list"),
        ("seeds = [1]", "seeds = [1, 1]", "seeds holds an item twice"),
        ("seeds = [1]", "seeds = [true]", "each item a whole number"),
        ("seeds = [1]", "seeds = [1", "is not valid TOML"),
        ("seeds = [1]", "seeds = [1]\nscan = true", "at least two systems to choose from"),
        ("average = 3", "average = 0", "must be 1 or more"),
        ("em.flags", '"../em".flags', "may hold only letters"),
        ("em.flags", "Stock.flags", "only in letter case"),
        ('endpoint = ["news"]', "", "[score] endpoint is missing"),
        ('["news"]', '["dev"]', "endpoint names dev, but the data's test sets are news, talks"),
        ("[score]", '[score]\nprotocol = "bleu"', "[score] protocol bleu: choose from"),
        ("vocab_size = 60", "lowercase = true", "set [score] lowercase"),
        ("vocab_size = 60", 'vocab = "separate"', "--share-all-embeddings needs"),
        ("--lr 1e-2", "--lr '1e-2", "no closing quotation"),
        ("--lr 1e-2", "--valid-subset test", "--valid-subset cannot be given"),
        ("--lr 1e-2", "--update-freq 2", "worked out from tokens_per_update"),
        ("--lr 1e-2", "--lrr 1", "the flags of stock: unrecognized arguments: --lrr 1"),
        ("--max-update 94", "", "would train for ever"),
        ("--max-tokens 200", "", "needs --max-tokens"),
        ("--arch caps_transformer_tiny", "", "needs --arch"),
        ("--caps-routing em", "--caps-positions Dec2", "the flags of em: --caps-positions Dec2"),
        ("--caps-routing em", "--max-tokens 9", "all systems share it"),
        ("--beam 2", "--prefix-size 2", "would show the references"),
        ("--beam 2", "--beam two", "[decode] flags: argument --beam"),
    ],
)
def test_a_wrong_recipe_is_one_line_and_makes_no_folder(lab, old, new, cause):
    lab.edit(old, new)
    assert cause in lab.refused()
    assert not lab.out.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--systems stock,dynamic", "--systems dynamic: the recipe has stock, em"),
        ("--seeds 1 2,1", "1 is given twice"),
        ("--gpus 999", "--gpus 999: torch sees"),
        ("-- --seed 2", "use --seeds"),
        ("-- --lr 5e-4x", "fairseq cannot read 5e-4x"),
        ("-- 5", "'5' is not a flag"),
        ("--out a:b", "splits paths at colons"),
    ],
)
def test_a_wrong_option_is_one_line(lab, words, cause):
    assert cause in lab.refused(*words.split())


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UsageError, match="neither a file nor one of the recipes: demo, multi30k,"):
        main(["run", "wmt"])
