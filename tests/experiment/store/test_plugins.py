"""A user's merger in a run: copied, fixed once it is used, and never imported unasked."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_caps.cli import main
from fairseq_caps.experiment import Translator

slow = pytest.mark.slow

SHORT = ("--", "--max-update", "4", "--save-interval-updates", "2", "--log-interval", "1")
TELLTALE = '\nimport os\nos.environ["IMPORTED"] = __file__\n'
USER_DIR = """
from fairseq.criterions import register_criterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion

from . import merger


@register_criterion("my_loss")
class MyLoss(CrossEntropyCriterion):
    pass
"""


def with_plugins(lab, tutorial, *names):
    for name in names:
        (lab.root / name).write_text((tutorial / name).read_text() + TELLTALE)
    lab.edit("seeds = [1]", f"plugins = {list(names)}\nseeds = [1]")
    return lab


def forget_plugins(registry):
    """As in a new process."""
    registry._mergers = registry.built_in_mergers()
    os.environ.pop("IMPORTED", None)


@pytest.fixture(scope="module")
def _trained(tmp_path_factory, tutorial, new_lab):
    from fairseq_caps.routing import registry

    lab = with_plugins(new_lab(tmp_path_factory.mktemp("lab")), tutorial, "mine.py", "weighted.py")
    lab.edit(
        'em.flags = "--caps-routing em"',
        'halved.flags = "--caps-routing halved"\n'
        'weighted.flags = "--caps-routing weighted --caps-sharpness 2 --caps-loss-weight 0.1"',
    )
    lab.edit(', "talks=text/other"', "")
    lab.run(*SHORT)
    forget_plugins(registry)
    return lab


@pytest.fixture(autouse=True)
def _no_plugin_stays(registry):
    yield
    forget_plugins(registry)


@pytest.fixture
def trained(_trained, tmp_path):
    """A run of stock, halved and weighted, moved, in a process that has seen neither plugin."""
    return type(_trained)(shutil.copytree(_trained.root, tmp_path / "moved"))


@slow
def test_the_tutorial_ends_in_a_significance_test(lab, tutorial, capsys):
    lab.recipe = Path(shutil.copytree(tutorial, lab.root / "tutorial"), "mine.toml")
    # An untrained model would translate every sentence up to the limit.
    lab.edit("--beam 4 --max-len-a 2 --max-len-b 5", "--beam 1 --max-len-b 5")
    lab.run("--seeds", "1,2", "--jobs", "1", *SHORT)
    endpoint = lab.report()["comparisons"][0]
    stock, halved = endpoint["systems"]
    assert (stock["name"], halved["name"], endpoint["against"]) == ("stock", "halved", "stock")
    assert halved["seed_variance"]
    assert 0 < halved["p"] <= 1
    assert lab.summary("halved")["parameters"] == lab.summary("stock")["parameters"]
    assert lab.summary("halved")["valid_loss"] != lab.summary("stock")["valid_loss"]


@slow
def test_trainings_use_the_copies_and_the_report_gives_their_checksums(trained):
    listed = subprocess.check_output(["sha256sum", trained.root / "mine.py"], text=True).split()[0]
    assert trained.report()["settings"]["plugins"]["mine.py"] == listed
    assert listed in (trained.out / "report.html").read_text()
    assert "IMPORTED" not in os.environ
    used = {
        system: json.loads((trained.training(system) / "launch.json").read_text())["plugins"]
        for system in ("stock", "halved")
    }
    assert used == {"stock": {}, "halved": {"mine.py": listed}}
    assert set(trained.summary("weighted")["entropy_curves"]) == {"ED1", "Dec1"}
    assert trained.summary("halved")["entropy_curves"] == {}


@slow
def test_a_changed_plugin_is_refused_and_its_copy_stays(trained):
    before = (trained.out / "plugins" / "mine.py").read_text()
    (trained.root / "mine.py").write_text(before.replace("/ 2", "/ 3"))
    assert "the plugin mine.py was SHA-256 " in trained.refused("--seeds", "2", *SHORT)
    assert (trained.out / "plugins" / "mine.py").read_text() == before


@slow
def test_a_changed_copy_is_neither_run_nor_overwritten(trained, registry):
    copy = trained.out / "plugins" / "mine.py"
    copy.write_text("# my only draft")
    words = ("--seeds", "2", "--systems", "halved", *SHORT)
    assert "is not the plugin that the run copied" in trained.refused(*words)
    forget_plugins(registry)
    with pytest.raises(ValueError, match="is not the plugin that the run copied"):
        Translator(trained.out, system="halved", trust_plugins=True)
    assert copy.read_text() == "# my only draft"
    copy.unlink()
    assert trained.run(*SHORT) == []
    assert copy.read_text() == (trained.root / "mine.py").read_text()


@slow
def test_a_run_goes_on_from_its_own_recipe_without_the_originals(trained, capsys):
    (trained.root / "mine.py").unlink()
    trained.recipe = trained.out / "recipe.toml"
    assert trained.run(*SHORT) == []
    earlier, trained.out = trained.out, trained.root / "again"
    trained.run("--dry-run")
    assert f"cp -R '{earlier}/plugins/mine.py' " in capsys.readouterr().out


@slow
def test_only_trainings_that_a_changed_plugin_cannot_touch_are_reused(trained):
    (trained.root / "mine.py").write_text((trained.root / "mine.py").read_text() + "# changed")
    earlier, trained.out = trained.out, trained.root / "again"
    started = trained.run("--reuse", str(earlier), *SHORT)
    assert [stage for stage in started if "training" in stage] == ["training halved seed 1"]


@slow
def test_a_plugin_may_be_added_to_a_finished_run_and_changed_until_it_is_used(finished, tutorial):
    with_plugins(finished, tutorial, "mine.py")
    assert finished.run("--keep-checkpoints") == []
    (finished.root / "mine.py").write_text((tutorial / "mine.py").read_text())
    assert finished.run("--keep-checkpoints") == []
    assert (finished.out / "plugins" / "mine.py").read_text() == (tutorial / "mine.py").read_text()


@slow
def test_translate_imports_the_copy_only_when_told_to(trained, monkeypatch, capsys):
    assert Translator(trained.out, system="stock").translate(["The dog runs."])
    words = ["translate", str(trained.out), "--system", "halved"]
    source = (trained.root / "text" / "news.en").read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source)))
    with pytest.raises(SystemExit, match=r"halved needs mine.py in .* --trust-plugins"):
        main(words)
    assert "IMPORTED" not in os.environ
    main([*words, "--trust-plugins"])
    assert Path(os.environ["IMPORTED"]).parent == trained.out / "plugins"
    stored = trained.training("halved") / "translations" / "news.txt"
    assert capsys.readouterr().out == stored.read_text("utf-8")


@slow
def test_the_users_own_file_serves_only_if_it_is_the_same(trained, registry):
    own = trained.root / "mine.py"
    registry.import_plugin(own)
    assert Translator(trained.out, system="halved").system == "halved"
    own.write_text(own.read_text().replace("/ 2", "/ 3"))
    registry.import_plugin(own)
    with pytest.raises(ValueError, match="trust_plugins=True"):
        Translator(trained.out, system="halved")
    with pytest.raises(ValueError, match="the name halved is taken"):
        Translator(trained.out, system="halved", trust_plugins=True)


@slow
def test_inspect_takes_the_merger_with_couplings_and_names_the_rest(trained, capsys):
    with pytest.raises(SystemExit, match=r"weighted needs .* --trust-plugins"):
        main(["inspect", str(trained.out)])
    assert "IMPORTED" not in os.environ
    main(["inspect", str(trained.out), "--trust-plugins", "--sentence", "The dog runs."])
    assert "halved has the merger halved, with no couplings" in capsys.readouterr().err
    (found,) = trained.report()["inspections"]
    assert found["system"] == "weighted"
    assert [len(row) for row in found["positions"]["ED1"]["mean_coupling"]] == [2] * 4
    assert found["uniform_loss"]["change"] != 0


@slow
def test_a_stored_recipe_cannot_run_code_through_fairseqs_overrides(finished, tmp_path):
    record = finished.out / "run.json"
    stored = json.loads(record.read_text())
    stored["recipe"]["decode"]["flags"] = f"--model-overrides \"open('{tmp_path}/ran', 'w')\""
    record.write_text(json.dumps(stored))
    with pytest.raises(ValueError, match="must hold plain values only"):
        Translator(record.parent)
    assert not (tmp_path / "ran").exists()


@slow
def test_a_plugin_is_grafted_with_its_own_options(lab, tutorial):
    import torch

    with_plugins(lab, tutorial, "weighted.py").graft()
    lab.edit("--caps-routing em", "--caps-routing weighted --caps-sharpness 2")
    lab.run("--systems", "em", *SHORT)
    state = torch.load(lab.training("em") / "model.pt")
    assert state["cfg"]["model"].caps_sharpness == 2
    assert state["model"]["decoder.layers.0.self_attn.out_proj.score.weight"].any()


def test_a_merger_that_cannot_start_as_stock_is_not_grafted(lab, tutorial):
    with_plugins(lab, tutorial, "mine.py").graft()
    lab.edit("--caps-routing em", "--caps-routing halved")
    assert lab.refused() == "[graft]: halved does not start as the stock model"


def test_a_dry_run_copies_the_plugins_and_names_them_to_each_command(lab, tutorial, capsys):
    with_plugins(lab, tutorial, "weighted.py").graft()
    lab.edit("--caps-routing em", "--caps-routing weighted --caps-sharpness 2")
    lab.run("--dry-run", "--systems", "em")
    _, start, em = capsys.readouterr().out.split("\n\n")[:3]
    assert "FAIRSEQ_CAPS_PLUGINS" not in start
    commands = [line for line in em.splitlines() if "fairseq-" in line]
    assert all(f"PLUGINS='{lab.out}/plugins/weighted.py' " in line for line in commands)
    assert "--routing weighted --option sharpness=2" in commands[0]


@slow
def test_a_user_dir_brings_its_merger_and_its_criterion(lab, tutorial, fairseq):
    folder = lab.root / "my_code"
    folder.mkdir()
    (folder / "__init__.py").write_text(USER_DIR)
    shutil.copy(tutorial / "mine.py", folder / "merger.py")
    lab.edit("--optimizer adam", "--user-dir my_code --criterion my_loss --optimizer adam")
    lab.edit("--caps-routing em", "--caps-routing halved")
    lab.edit(', "talks=text/other"', "")
    ours = [sys.executable, "-m", "fairseq_caps"]
    run = [*ours, *lab.argv("--systems", "em", *SHORT)]
    fairseq.run(run, forked=True)
    assert "criterion: MyLoss" in (lab.training("em") / "train.log").read_text()
    (folder / "merger.py").write_text((tutorial / "mine.py").read_text() + "# changed")
    assert "the plugin my_code/ was SHA-256" in fairseq.run(run, check=False, forked=True).stderr
    with pytest.raises(ValueError, match=r"needs my_code/ in .* --trust-plugins"):
        Translator(lab.out)
    translate = [*ours, "translate", str(lab.out), "--trust-plugins"]
    assert fairseq.run(translate, input="The dog runs.\n", forked=True).stdout.count("\n") == 1
    shutil.copy(tutorial / "mine.py", folder / "merger.py")  # the user's own, the same again
    own = {"FAIRSEQ_CAPS_PLUGINS": str(folder)}
    assert fairseq.run(translate[:-1], input="The dog runs.\n", env=own).stdout.count("\n") == 1


@pytest.mark.parametrize(
    ("plugins", "message"),
    [
        (["gone.py"], "gone.py is neither a file nor a folder with __init__.py"),
        (["text"], "text is neither a file nor a folder with __init__.py"),
        (["."], "the run folder would be inside the plugin"),
        (["__init__.py", "broken/__init__.py"], "have the same name"),
        (["broken/__init__.py"], "broken/__init__.py, line 1: ZeroDivisionError"),
        (["broken"], "broken/__init__.py, line 1: ZeroDivisionError"),
        ([], "--caps-routing halved: must be one of"),
    ],
)
def test_a_wrong_plugin_is_refused_before_any_work(lab, plugins, message, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (lab.root / "broken").mkdir()
    (lab.root / "broken" / "__init__.py").write_text("1 / 0")
    (lab.root / "__init__.py").write_text("")
    lab.edit("seeds = [1]", f"plugins = {plugins}\nseeds = [1]")
    lab.edit("--caps-routing em", "--caps-routing halved")
    assert message in lab.refused()
    assert not lab.out.exists()


def test_a_plugins_option_needs_its_merger_unless_all_systems_share_it(lab, tutorial, capsys):
    with_plugins(lab, tutorial, "mine.py", "weighted.py")
    lab.run("--dry-run", "--systems", "stock", "--", "--caps-sharpness", "2")
    assert f"PLUGINS='{lab.out}/plugins/weighted.py' fairseq-train" in capsys.readouterr().out
    lab.edit("--caps-routing em", "--caps-routing uniform --caps-iterations 2")
    lab.run("--dry-run")
    assert "warning: em: --caps-iterations has no effect" in capsys.readouterr().err
    lab.edit("--caps-routing uniform", "--caps-sharpness 2")
    assert lab.refused() == "em: --caps-sharpness has no effect with --caps-routing em"


def test_a_file_that_imports_its_neighbour_is_told_to_be_a_folder(lab, tutorial, monkeypatch):
    with_plugins(lab, tutorial, "mine.py")
    (lab.root / "mine.py").write_text("import my_scale")
    (lab.root / "my_scale.py").write_text("SCALE = 2")
    assert "a plugin of several files must be a folder" in lab.refused()
    monkeypatch.syspath_prepend(lab.root)
    assert "imports my_scale.py, which a run would not keep" in lab.refused()


def test_a_plugin_from_the_environment_is_copied_too(lab, plugins, tutorial, capsys):
    lab.run("--dry-run")
    assert f"cp -R {tutorial}/mine.py {tutorial}/weighted.py " in capsys.readouterr().out
