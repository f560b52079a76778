"""What a run does unasked about long translations, diverged seeds, overlap and its own files."""

import json
import re
import shutil
import threading
import time

import pytest
import torch

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import Translator, report
from fairseq_caps.experiment.backends.fairseq import checkpoints

pytestmark = pytest.mark.slow

NAN = """
from fairseq.criterions import register_criterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion, CrossEntropyCriterionConfig
import sys

@register_criterion("unlucky", dataclass=CrossEntropyCriterionConfig)
class Unlucky(CrossEntropyCriterion):
    steps = 0
    def forward(self, *args, **kwargs):
        loss, *rest = super().forward(*args, **kwargs)
        self.steps += 1
        is_due = self.steps > 8 and "em/seed1" in " ".join(sys.argv)
        return (loss * float("nan") if is_due else loss, *rest)
"""


def shorten(lab):
    lab.edit(
        "--max-update 94 --save-interval-updates 29", "--max-update 6 --save-interval-updates 2"
    )


def as_earlier_release(lab):
    """The record of a run whose recipe said nothing of Moses or of pairs."""
    record = json.loads((lab.out / "run.json").read_text())
    del record["defaults"], record["recipe"]["data"]["moses"]
    record["recipe"]["decode"]["flags"] = "--beam 1 --num-workers 0"
    (lab.out / "run.json").write_text(json.dumps(record))
    lab.forget_settings()
    lab.edit("moses = true\n", "")
    lab.edit("--beam 2 --max-len-b 8", "--beam 1")


def test_a_diverged_seed_is_a_result_and_the_others_go_on(lab, registry):
    (lab.root / "unlucky_criterion").mkdir()
    (lab.root / "unlucky_criterion/__init__.py").write_text(NAN)
    lab.edit(
        "--optimizer adam", "--optimizer adam --user-dir unlucky_criterion --criterion unlucky"
    )
    shorten(lab)
    lab.run("--seeds", "1", "2")
    found = lab.report()
    assert found["unfinished"] == []
    assert found["verdict"].startswith("Training diverged for em seed 1; it counts as translating")
    endpoint = found["comparisons"][0]
    assert endpoint["paired_seeds"]
    assert endpoint["systems"][1]["chrf_seeds"][0] == 0 < endpoint["systems"][1]["chrf_seeds"][1]
    assert found["systems"][1]["valid_loss"] is None
    assert checkpoints.latest(lab.training("em") / "checkpoints", 1)
    assert Translator(lab.out, system="em", cpu=True, trust_plugins=True).seed == 2
    assert lab.run("--seeds", "1", "2") == []
    assert "training em seed 1" not in lab.run("--seeds", "1", "2", "--", "--max-update", "8")
    assert "diverged for em seed 1" in lab.report()["verdict"]


@pytest.mark.usefixtures("rendered_plots")
def test_a_run_in_which_all_diverge_fails_with_the_cure(lab):
    shorten(lab)
    with pytest.raises(SystemExit, match="every training diverged; try a lower --lr"):
        lab.run("--systems", "stock", "--", "--lr", "1e30")
    assert "diverged for stock seed 1" in lab.report()["verdict"]


def test_the_limit_follows_the_source_and_cut_translations_are_counted(finished):
    cut = sum(len(one["cut"].get("news", ())) for one in finished.report()["trainings"])
    logs = (finished.training(name) / "translations/news.log" for name in ("stock", "em"))
    scores = [line for log in logs for line in re.findall(r"^P-\d+\t(.*)", log.read_text(), re.M)]
    assert cut == sum(len(line.split()) == 8 + 1 for line in scores) > 0
    assert f"{cut} of the 150 translations were cut" in finished.report()["verdict"]

    main(["export", str(finished.out), "--out", str(shared := finished.root / "shared")])
    record = json.loads((shared / "export.json").read_text())
    record["decode_flags"] = ["--beam", "1", "--min-len", "230"]
    (shared / "export.json").write_text(json.dumps(record))
    translator = Translator(shared, cpu=True)
    assert len(translator.translate(["The dog sees the cat. " * 3])[0]) > 230
    record["decode_flags"] = ["--beam", "1", "--min-len", "3", "--max-len-b", "3"]
    (shared / "export.json").write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="was cut at the limit of its length"):
        Translator(shared, cpu=True).translate(["The dog sees the cat. " * 3])


def test_an_earlier_run_keeps_moses_its_test_and_its_limit(finished, new_lab, tmp_path):
    as_earlier_release(finished)
    before = json.loads((finished.out / "run.json").read_text())["data_fingerprint"]
    shutil.rmtree(finished.out / "data")
    finished.run("--systems", "stock", "--seeds", "2")
    assert json.loads((finished.out / "run.json").read_text())["data_fingerprint"] == before
    assert not finished.report()["settings"]["paired_seeds"]
    record = json.loads((finished.training("stock", 2) / "translations/dev.json").read_text())
    assert record["settings"]["[decode] --max-len-b"] == "200"

    old, finished.out = finished.out, tmp_path / "new"
    finished.edit("--beam 1", "--beam 1 --max-len-b 4")
    assert "training stock seed 1" not in finished.run("--systems", "stock", "--reuse", str(old))
    assert finished.report()["settings"]["paired_seeds"]
    assert finished.run("--systems", "stock") == []


def test_overlap_is_stated_with_each_score_and_no_path_is(lab):
    for lang in ("en", "de"):
        seen = (lab.root / f"text/news.{lang}").read_text("utf-8").splitlines(keepends=True)[:40]
        with open(lab.root / f"text/train.{lang}", "a", encoding="utf-8") as file:
            file.writelines(seen)
    script = lab.root / "my tools/metric.sh"
    script.parent.mkdir()
    script.write_text('awk "{ print length }" "$HYPOTHESIS" > "$SCORES"\n')
    lab.edit("seeds = [1]", f'seeds = [1]\nnotes = ["From {lab.root}/text/train.en."]')
    lab.edit('endpoint = ["news"]', f"""endpoint = ["news"]\ncommand = "sh '{script}'" """)
    shorten(lab)
    lab.run("--systems", "stock", "--", "--tensorboard-logdir", str(lab.root / "my board"))
    manifest = json.loads((lab.out / "data/manifest.json").read_text())
    manifest["warnings"].append(f"{lab.root}/text/dev.de: as an earlier release worded it")
    (lab.out / "data/manifest.json").write_text(json.dumps(manifest))
    said = "The training text also holds 40 of the 75 sentences of news."
    assert said in lab.report()["verdict"]
    assert (lab.out / "report.tex").read_text().count(said) >= 3  # beside its tables too

    main(["export", str(lab.out), "--out", str(shared := lab.root / "shared")])
    assert said in (shared / "README.md").read_text().partition("## The comparison")[0]
    sets = json.loads((shared / "export.json").read_text())["scores"]
    assert {one["set"]: one["in_training"] for one in sets} == {"dev": 0, "news": 40, "talks": 0}
    for path in [*lab.out.glob("report.*"), *shared.glob("*.*")]:
        assert lab.root.parent.name.encode() not in path.read_bytes(), path


def test_decode_starts_the_command_where_the_run_did(lab, original, monkeypatch):
    (elsewhere := lab.root / "elsewhere").mkdir()
    for folder, score in ((lab.root, 1), (elsewhere, 2)):
        (folder / "metric.sh").write_text(f'awk "{{ print {score} }}" "$SOURCE" > "$SCORES"\n')
    lab.edit('endpoint = ["news"]', 'endpoint = ["news"]\ncommand = "sh metric.sh"')
    monkeypatch.chdir(elsewhere)
    lab.run("--systems", "stock", "--reuse", str(original.out))
    lab.recipe = lab.out / "recipe.toml"
    lab.run("--systems", "stock")
    lab.decode("--trust-plugins", "--", "--beam", "1")
    assert lab.report()["afterwards"][0]["comparisons"][0]["systems"][0]["score"] == 1


def test_reports_are_written_one_after_the_other(finished, monkeypatch):
    events = []

    def slow(run):
        events.append("start")
        time.sleep(0.3)
        events.append("end")
        return gather(run)

    gather = report.gather
    monkeypatch.setattr(report, "gather", slow)
    argv = ["report", str(finished.out)]
    threads = [threading.Thread(target=main, args=(argv,)) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert events == ["start", "end"] * 2


def test_no_model_is_overwritten_or_deleted_unasked(finished, monkeypatch):
    folder, before = finished.training("em") / "checkpoints", finished.snapshot()
    argv = [
        "average",
        str(folder),
        "--last",
        "2",
        "--out",
        str(finished.training("stock") / "model.pt"),
    ]
    with pytest.raises(SystemExit, match="exists; name another file, or add --overwrite"):
        main(argv)

    def out_of_memory(*_, **__):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", out_of_memory)
        with pytest.raises(UsageError, match="could not be loaded: DefaultCPUAllocator"):
            checkpoints.restore_last(folder)
    assert finished.snapshot() == before
    main([*argv, "--overwrite"])
    assert finished.snapshot() != before


def test_an_export_cannot_name_code_among_its_flags(cases, tmp_path):
    shared = shutil.copytree(cases.with_name("fixtures") / "export1", tmp_path / "shared")
    record = json.loads((shared / "export.json").read_text())
    record["decode_flags"] += ["--user-dir", str(shared)]
    (shared / "export.json").write_text(json.dumps(record))
    with pytest.raises(UsageError, match="--user-dir cannot be given here"):
        Translator(shared)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("", "need --optimizer"),
        ("--optimizer adam --adam-betas 0.9", "its optimiser and schedule"),
        (
            "--optimizer adam --lr-scheduler inverse_sqrt --warmup-updates 0",
            "optimiser and schedule",
        ),
        (
            "--optimizer adam --task language_modeling",
            "--task language_modeling: this model has an",
        ),
    ],
)
def test_a_dry_run_finds_what_would_fail_after_preparing(lab, new, message):
    lab.edit("--optimizer adam", new)
    assert message in lab.refused("--dry-run")
