import json

import pytest
import torch

pytestmark = pytest.mark.slow

BLEU = "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric"


@pytest.mark.parametrize(
    ("weights", "given", "message"),
    [
        (
            "last",
            "--store-ema",
            '--store-ema would have no effect, since [train] weights is "last"',
        ),
        ("ema", "", "give a decay, such as --ema-decay 0.8936"),
        ("best", "--ema-decay 0.9", 'set it to "ema"'),
        ("last", BLEU, '--eval-bleu would have no effect, since [train] weights is "last"'),
        ("ema", "--best-checkpoint-metric nll_loss", 'set it to "best"'),
        ("best", "--eval-bleu", "would choose nothing"),
        ("best", "--best-checkpoint-metric bleu", "needs --eval-bleu"),
        ("best", BLEU.rpartition(" ")[0], "the worst bleu would count as best; add"),
        ("best", "--maximize-best-checkpoint-metric", "the worst loss would count as best; leave"),
        ("best", "--keep-best-checkpoints 2", "would have no effect"),
    ],
)
def test_a_flag_with_no_effect_is_refused(lab, weights, given, message):
    lab.edit("average = 3", f'weights = "{weights}"')
    assert message in lab.refused("--", *given.split())
    assert not lab.out.exists()


def test_only_the_last_are_averaged(lab):
    lab.edit("average = 3", 'average = 3\nweights = "best"')
    assert "average would have no effect" in lab.refused()


def test_a_run_that_was_trained_with_such_flags_goes_on(finished, capsys):
    record = finished.out / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"extra_flags": ["--store-ema"]}))
    finished.forget_settings()
    assert finished.run("--", "--store-ema") == []
    assert "warning: --store-ema has no effect" in capsys.readouterr().err


def test_an_earlier_release_s_ema_of_a_pre_norm_model_is_called_wrong(finished):
    path = finished.out / "run.json"
    record = json.loads(path.read_text())
    record["recipe"]["train"] |= {"weights": "ema", "average": 1}
    record["extra_flags"] = ["--decoder-normalize-before"]
    for defaults, is_wrong in ((3, False), (2, True)):
        path.write_text(json.dumps(record | {"defaults": defaults}))
        assert ("final layer norms" in " ".join(finished.report()["warnings"])) == is_wrong


def test_the_best_by_bleu_is_decoded(lab, same_weights):
    lab.edit("average = 3", 'weights = "best"')
    search = ["--eval-bleu-args", '{"beam":1,"max_len_b":10}', "--save-interval-updates", "1"]
    given = [*BLEU.split(), *search, "--max-update", "8", "--lr", "0.3"]
    lab.run("--systems", "em", "--keep-checkpoints", "--", *given)
    training = lab.training("em")
    log = [line for line in (training / "train.log").read_text().split("\n") if "| valid |" in line]
    bleu = [float(json.loads(line.rpartition("| ")[2])["valid_bleu"]) for line in log]
    best = len(bleu) - bleu[::-1].index(max(bleu))
    assert (lab.summary("em")["averaged_updates"], lab.summary("em")["updates"]) == ([best], 8)
    assert best < 8
    assert same_weights(training / "model.pt", training / "checkpoints/checkpoint_best.pt")
    assert "best on the validation set" in (lab.out / "report.md").read_text()


def test_the_moving_average_is_decoded(lab):
    lab.edit("average = 3", 'weights = "ema"')
    lab.run("--systems", "em", "--", "--max-update", "3", "--ema-decay", "0.5")
    model, last = (torch.load(lab.training("em") / name) for name in ("model.pt", "resume.pt"))
    name = "encoder.embed_tokens.weight"
    assert torch.equal(model["model"][name], last["extra_state"]["ema"][name])
    assert not torch.equal(model["model"][name], last["model"][name])
    assert "still 12% the untrained weights" in "".join(lab.report()["warnings"])
