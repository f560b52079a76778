import pytest

from fairseq_caps.experiment.spec.recipe import Recipe


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds =", "seed =", "seed is an unknown key; did you mean seeds?"),
        ("average", "averag", "[train] averag is an unknown key"),
        ("em.flags", "em.flag", "[systems.em] flag is an unknown key"),
        ("vocab_size", "vocab_sise", "has no option vocab_sise"),
        ("format_version = 1", "format_version = 2", "upgrade fairseq-caps"),
        ("format_version = 1", "", "should be format_version = 1"),
        ("seeds = [1]", "seeds = 3", "seeds: expected a list"),
        ("seeds = [1]", "seeds = [1, 1]", "seeds: 1 is given twice"),
        ("seeds = [1]", "seeds = [true]", "seeds: expected a whole number"),
        ("seeds = [1]", "seeds = [1", "is not valid TOML"),
        ("seeds = [1]", "seeds = [1]\nscan = true", "at least two systems to choose from"),
        ("seeds = [1]", "seeds = []", "seeds: expected at least 1"),
        ("format_version = 1", "format_version = 0", "which no release has written"),
        ("average = 3", 'average = "3"', "[train] average: expected a whole number"),
        ('"--caps-routing em"', '["--caps-routing", "em"]', "[systems.em] flags: expected text"),
        ("average = 3", "average = 0", "[train] average: expected a whole number of 1 or more"),
        ("em.flags", '"../em".flags', "may hold only letters"),
        ("em.flags", "Stock.flags", "only in letter case"),
        ('endpoint = ["news"]', "", "[score] endpoint is missing"),
        ('["news"]', '["old"]', "endpoint names old, but the data's test sets are news, talks"),
        ("vocab_size = 60", "lowercase = true", "set [score] lowercase"),
        ("vocab_size = 60", 'vocab = "separate"', "--share-all-embeddings needs"),
        ("--lr 1e-2", "--lr '1e-2", "[train] flags: No closing quotation"),
        ("--lr 1e-2", "--valid-subset test", "--valid-subset cannot be given"),
        ("--lr 1e-2", "--update-freq 2", "worked out from tokens_per_update"),
        ("--max-update 94", "", "would train for ever"),
        ("--max-tokens 200", "", "needs --max-tokens"),
        ("--caps-routing em", "--max-tokens 9", "all systems share it"),
        ("--beam 2", "--prefix-size 2", "would show the references"),
    ],
)
def test_a_wrong_recipe_is_one_line_and_makes_no_folder(lab, old, new, cause):
    lab.edit(old, new)
    assert cause in lab.refused()
    assert not lab.out.exists()


def test_the_defaults_of_format_1():
    table = {
        "format_version": 1,
        "seeds": [1],
        "data": {},
        "train": {"tokens_per_update": 8},
        "score": {"endpoint": ["news"], "tokenize": ""},
        "systems": {"only": {}},
    }
    recipe = Recipe.from_table(table, "least", "least.toml")
    assert (recipe.name, recipe.table, recipe.baseline) == ("least", table, "only")
    assert (recipe.jobs, recipe.scan, recipe.graft, recipe.published) == (1, False, None, None)
    assert (recipe.train.average, recipe.train.fp16, recipe.decode.flags) == (1, True, {})
    score = recipe.score
    assert (score.protocol, score.ref_length) == ("sacrebleu", "closest")
    assert (score.lowercase, score.tokenize) == (False, None)
