import json

import pytest

from fairseq_caps.corpora import toy
from fairseq_caps.experiment.store import recipe_files


@pytest.mark.slow
@pytest.mark.usefixtures("rendered_plots")
def test_the_demo_learns_its_grammar_without_saturating(lab, capsys):
    lab.recipe = recipe_files.locate("demo")
    lab.run("--systems", "em", "--seeds", "1")
    printed = capsys.readouterr().out
    (system,) = json.loads((lab.out / "report.json").read_text())["comparisons"][0]["systems"]
    assert 50 < system["bleu"] < 92
    assert f"{system['bleu']:.2f}" in printed
    assert "synthetic" in printed
    assert "fairseq-caps run multi30k-cpu" in printed
    assert printed.rstrip().endswith(str(lab.out / "report.html"))


def test_the_grammar_has_several_right_translations_and_no_overlap(tmp_path):
    first, second = (dict(toy.sentence_pairs(3000, seed=seed)) for seed in (1, 2))
    assert any(first[source] != second[source] for source in first.keys() & second.keys())
    dative = {
        de.partition(" hilft ")[2] for en, de in first.items() if en.endswith("helps the dogs.")
    }
    assert dative - {""}
    assert all(end.endswith("den Hunden.") for end in dative - {""})
    toy.write_corpus(tmp_path)
    sources = [line for path in tmp_path.glob("*.en") for line in path.read_text().splitlines()]
    assert len(set(sources)) == len(sources) == sum(toy.SPLITS.values())
