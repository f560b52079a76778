import os
import re
import shlex
import subprocess
import sysconfig

import pytest

from fairseq_caps.cli import main
from fairseq_caps.experiment.store import recipe_files

pytestmark = pytest.mark.slow


@pytest.fixture
def dry_run(capsys, tmp_path, monkeypatch):
    """Gives each fairseq-train line as fairseq itself parses it, and all that was printed."""
    from fairseq import options

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(name, words=""):
        main(["run", name, "--dry-run", *words.split()])
        printed = capsys.readouterr()
        trainings = []
        for line in printed.out.splitlines():
            before, found, after = line.partition("fairseq-train ")
            if found:
                args = options.parse_args_and_arch(
                    options.get_training_parser(), shlex.split(after)
                )
                args.environment = dict(word.split("=") for word in shlex.split(before))
                trainings.append(args)
        assert not list(tmp_path.iterdir())
        return trainings, printed

    return run


def test_the_pretrained_recipe_is_checked_without_the_hub(dry_run):
    trainings, printed = dry_run("t5-multi30k", "--gpus 1 --seeds 7")
    assert not trainings
    assert printed.out.count("transformers gets") == 3 * 4 + 4  # the rates' trials, and one seed


@pytest.mark.parametrize("name", sorted(recipe_files.shipped().keys() - {"t5-multi30k"}))
def test_every_recipe_gives_commands_that_fairseq_accepts(dry_run, name):
    trainings, printed = dry_run(name, "--gpus 1 --seeds 7")
    shipped = recipe_files.load(recipe_files.locate(name))
    trainings = trainings[shipped.graft is not None :]  # less the start
    assert len(trainings) == len(shipped.systems)
    stock = [True, True, False] if name == "multi30k-mergers" else [True, False]  # and `wide`
    assert [args.caps_positions == "none" for args in trainings[: len(stock)]] == stock
    assert trainings[-1].caps_positions != "none"
    assert {args.seed for args in trainings} == {7}
    assert "fairseq-caps prepare" in printed.out


@pytest.mark.parametrize("gpus", [1, 2, 4, 8])
def test_tokens_an_update_do_not_depend_on_the_gpus(dry_run, gpus):
    (args,), printed = dry_run("wmt14-en-de-base", f"--gpus {gpus} --systems em --seeds 1")
    assert (args.max_tokens, args.update_freq) == (4096, [8 // gpus])
    assert (args.distributed_world_size, args.fp16, args.cpu) == (gpus, True, False)
    assert "adjusted" not in printed.err


@pytest.mark.parametrize("gpus", [3, 6, 7, 16])
def test_other_counts_adjust_max_tokens_and_say_so(dry_run, gpus):
    (args,), printed = dry_run("wmt14-en-de-base", f"--gpus {gpus} --systems em --seeds 1")
    assert args.max_tokens < 4096
    assert args.max_tokens * args.update_freq[0] * gpus == pytest.approx(32768, rel=1e-3)
    assert f"--max-tokens is adjusted from 4096 to {args.max_tokens}" in printed.err


def test_multi30k_says_how_it_differs_from_its_paper_and_keeps_its_settings(dry_run):
    """Changed ones would be refused by a run folder that was begun with the shipped recipe."""
    (args,), printed = dry_run("multi30k", "--gpus 2 --systems stock --seeds 1")
    assert (args.patience, args.required_batch_size_multiple, args.fp16) == (-1, 1, True)
    assert "--max-len-a 2 --max-len-b 20" in printed.out
    notes = recipe_files.load(recipe_files.locate("multi30k")).notes[0]
    assert all(theirs in notes for theirs in ("10 epochs", "multiple of 8", "fp32", "200 tokens"))


@pytest.mark.parametrize("name", ["wmt14-en-de-base", "wmt14-en-de-big"])
def test_wmt14_says_that_its_batch_is_larger_than_the_papers(name):
    recipe = recipe_files.load(recipe_files.locate(name))
    (note,) = [note for note in recipe.notes if "larger than Vaswani" in note]
    assert f"{recipe.train.tokens_per_update:,} with padding" in note


def test_jobs_get_their_own_gpus_and_ports(dry_run):
    trainings, _ = dry_run("nist-zh-en", "--gpus 8 --jobs 2 --systems stock em --seeds 1")
    assert [a.environment["CUDA_VISIBLE_DEVICES"] for a in trainings] == ["0,1,2,3", "4,5,6,7"]
    assert {(a.distributed_world_size, *a.update_freq) for a in trainings} == {(4, 2)}
    assert len({args.distributed_init_method for args in trainings}) == 2


def test_the_default_is_every_visible_gpu_by_its_own_name(dry_run, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-8a")
    (args,), _ = dry_run("nist-zh-en", "--systems em --seeds 1")
    assert args.environment["CUDA_VISIBLE_DEVICES"] == "5,GPU-8a"
    assert args.distributed_world_size == 2


def test_on_the_cpu_jobs_share_the_cores_and_keep_full_precision(dry_run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    trainings, _ = dry_run("demo", "--gpus 0 --seeds 1")
    found = {(a.environment["OMP_NUM_THREADS"], a.cpu, a.fp16) for a in trainings}
    assert found == {("3", True, False)}
    assert {args.environment["CUDA_VISIBLE_DEVICES"] for args in trainings} == {""}


@pytest.mark.parametrize("words", [[], ["--dry-run"]])
def test_an_absurd_count_of_gpus_is_refused(lab, words):
    assert "can use at most 1024" in lab.refused("--gpus", "9" * 30, *words)


@pytest.mark.parametrize("shared", ["", "--fp16"])
@pytest.mark.parametrize("own", ["--amp", "--bf16", "--memory-efficient-bf16"])
def test_a_system_with_its_own_precision_gets_no_other(lab, capsys, shared, own):
    lab.edit("routing em", f"routing em {own}")
    main(lab.argv("--dry-run", "--gpus", "1", "--", *shared.split()))
    lines = [line for line in capsys.readouterr().out.split("\n") if "fairseq-train" in line]
    found = [re.findall(r"--amp|\S+[fb][pf]16\b", line) for line in lines]
    assert found == [["--fp16"], [own]]


def test_a_graft_may_have_its_own_precision_but_no_training_two(lab, capsys):
    lab.graft("--max-update 4 --amp")
    main(lab.argv("--dry-run", "--gpus", "1"))
    lines = [line for line in capsys.readouterr().out.split("\n") if "fairseq-train" in line]
    assert [re.findall("--amp|--fp16", line) for line in lines] == [["--fp16"], *[["--amp"]] * 2]
    assert "in amp and bf16 at once" in lab.refused("--", "--amp", "--bf16")


def test_flags_after_the_dashes_override_the_recipe_but_leave_the_baseline_stock(dry_run):
    words = "--gpus 2 --seeds 1 -- --lr=1e-3 --max-tokens 2048 --caps-positions Dec2"
    (stock, _, em), printed = dry_run("wmt14-en-de-base", words)
    assert (stock.lr, stock.max_tokens, stock.update_freq) == ([1e-3], 2048, [8])
    assert (stock.caps_positions, em.caps_positions) == ("none", "Dec2")
    assert "--caps-positions does not apply to stock" in printed.err


def test_a_scan_would_translate_test_sets_for_the_baseline_alone(dry_run):
    _, printed = dry_run("scan-iterations", "--gpus 0 --seeds 1")
    live = [line for line in printed.out.splitlines() if not line.startswith("#")]
    tests = [line for line in live if "--gen-subset test2016" in line]
    assert len(tests) == 2  # its translation, and its loss
    assert all("/stock/" in line for line in tests)


def test_a_line_feed_in_a_path_stays_within_its_comment(lab, capsys):
    lab.out = lab.root / "a\necho escaped\n"
    lab.edit("[score]", "length_penalties = [1, 2]\n[score]")
    main(lab.argv("--dry-run"))
    words = shlex.split(capsys.readouterr().out, comments=True)
    assert f"{lab.out}/data" in words
    assert not {"echo", "escaped", "PENALTY"} & {*words}


def test_pasted_into_a_shell_the_commands_make_the_same_model(lab, original, same_weights, capsys):
    lab.edit(', "talks=text/other"', "")
    main(lab.argv("--dry-run", "--systems", "em", "--jobs", "1"))
    script = [line for line in capsys.readouterr().out.split("\n") if "subset valid" not in line]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    script = "\n".join(script).replace("OMP_NUM_THREADS=", "OMP_NUM_THREADS=1 X=")
    done = subprocess.run(
        ["sh", "-ec", script], env={**os.environ, "PATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert same_weights(*(one.training("em") / "model.pt" for one in (lab, original)))
    assert (lab.training("em") / "translations/news.log").read_text().count("\nD-") == 75
