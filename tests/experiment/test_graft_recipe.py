import shlex
import shutil

import pytest
import torch

from fairseq_caps.cli import main

pytestmark = pytest.mark.slow


def weights(training):
    return torch.load(training / "model.pt")["model"]


def test_every_system_goes_on_from_one_baseline_for_as_long(lab):
    lab.graft()
    lab.edit("--max-update 94", "--max-update 12")
    lab.edit('routing em"', 'routing dynamic --caps-positions Enc1 --caps-freeze-base"')
    trainings = [stage for stage in lab.run() if stage.startswith("training")]
    assert trainings == [f"training {n} seed 1" for n in ("the start of stock", "stock", "em")]
    assert [lab.summary(system)["updates"] for system in ("stock", "em")] == [4, 4]

    name = "decoder.layers.0.fc1.weight"
    start = weights(lab.out / "start" / "seed1")[name]
    control, grafted = weights(lab.training("stock")), weights(lab.training("em"))
    assert 0 < (control[name] - start).abs().max() < 1e-4
    assert torch.equal(grafted[name], start)
    assert grafted["encoder.layers.0.self_attn.out_proj.fc2.weight"].any()
    assert not (lab.training("em") / "grafted.pt").exists()
    report = lab.report()
    assert [one["updates"] for one in report["starts"]] == [12]
    assert (
        "continues training from that model with --max-update 4"
        in (lab.out / "report.html").read_text()
    )

    assert lab.run() == []
    lab.edit("--lr 1e-5", "--lr 2e-5")
    assert "[graft] --lr was 1e-5, and is now 2e-5" in lab.refused()
    lab.edit("--lr 2e-5", "--lr 1e-5")
    lab.edit("--lr 1e-2", "--lr 2e-2")
    assert "--lr was 1e-2, and is now 2e-2" in lab.refused()
    lab.edit("--lr 2e-2", "--lr 1e-2")
    shutil.rmtree(lab.out / "start")
    assert "seed1 is gone, and stock seed 1 started from it" in lab.refused()


def test_a_flag_of_the_start_cannot_be_added_to_a_grafted_system_later(lab):
    lab.graft()
    lab.edit("--max-update 94", "--max-update 2")
    lab.edit("--caps-positions none", "--caps-positions none --clip-norm 1")
    lab.run("--systems", "em")
    lab.edit("--caps-routing em", "--caps-routing em --clip-norm 1")
    assert "[graft] --clip-norm was left out" in lab.refused()


def test_a_finished_run_cannot_turn_into_a_graft(finished):
    finished.graft()
    assert "[graft] was not given, and is now given" in finished.refused()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("--max-update 4 ", "", "[graft] flags needs --max-update or --max-epoch"),
        ("--caps-positions none", "--caps-routing uniform", "needs a stock baseline"),
        ("--caps-routing em", "--caps-positions none", "em has no capsule block to graft"),
        ("--lr 1e-5", "--encoder-attention-heads 2", "would change --encoder-attention-heads"),
        ("--lr 1e-5", "--finetune-from-model x.pt", "cannot start from another checkpoint"),
        ("--lr 1e-5", "--caps-freeze-base", "the flags of stock: --caps-freeze-base"),
    ],
)
def test_a_graft_that_cannot_work_is_refused_before_any_training(lab, old, new, cause):
    lab.graft()
    lab.edit(old, new)
    assert cause in lab.refused()


def test_the_dry_run_grafts_with_a_command_that_works(original, lab, capsys):
    lab.graft("--max-epoch 40 --save-interval-updates 2 --lr 1e-5")
    lab.edit("--caps-routing em", "--caps-routing em --caps-positions ED1 --caps-num-output 2")
    lab.run("--dry-run")
    lines = [shlex.split(line, comments=True) for line in capsys.readouterr().out.splitlines()]
    start, control, grafted = (line for line in lines if "fairseq-train" in line)
    (graft,) = (line for line in lines if line[:2] == ["fairseq-caps", "graft"])
    assert "--finetune-from-model" not in start
    assert "--max-update" in start
    assert "--max-update" not in control
    firsts = [line[line.index("--finetune-from-model") + 1] for line in (control, grafted)]
    assert firsts == graft[2:4]

    lab.training("em").mkdir(parents=True)
    main(["graft", str(original.training("stock") / "model.pt"), *graft[3:]])
    votes = torch.load(graft[3])["model"]["decoder.layers.0.encoder_attn.out_proj.vote_weight"]
    assert votes.shape == (4, 4, 2, 8)
