import codecs

import pytest

from fairseq_caps.cli import main
from fairseq_caps.experiment.store import recipe_files


def test_each_listed_recipe_prints_as_a_file_that_means_the_same(tmp_path, capsys):
    main(["recipes"])
    listing = capsys.readouterr().out
    assert len(recipe_files.shipped()) == 15
    for name, path in recipe_files.shipped().items():
        assert f"\n{name} " in f"\n{listing}"
        main(["recipes", name])
        (tmp_path / "copy.toml").write_text(capsys.readouterr().out)
        assert recipe_files.load(tmp_path / "copy.toml").table == recipe_files.load(path).table


def test_nist_decides_without_mt04_and_shows_the_published_mean_of_five():
    nist = recipe_files.load(recipe_files.locate("nist-zh-en"))
    assert set(nist.published.sets) - set(nist.score.endpoint) == {"mt04"}
    assert nist.published.protocol == nist.score.protocol == "nist"


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_recipe_saved_on_windows_reads_the_same(lab, mark, encoding):
    clean = recipe_files.load(lab.recipe)
    lab.recipe.write_bytes(mark + lab.recipe.read_text().replace("\n", "\r\n").encode(encoding))
    assert recipe_files.load(lab.recipe) == clean


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(SystemExit, match="neither a file nor one of the recipes: demo, multi30k,"):
        main(["run", "wmt"])
