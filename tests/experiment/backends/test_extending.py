import pytest

from fairseq_caps.experiment.backends.fairseq.extending import why_schedule_is_fixed
from fairseq_caps.experiment.spec import flags


def read(text):
    return flags.read(text, {})


@pytest.mark.parametrize(
    ("old", "new", "longer"),
    [
        ("--max-update 5", "--max-update 6", True),
        ("--max-update 5 --max-epoch 2", "--max-epoch 2", True),
        ("--max-update 5", "--max-update 5", False),
        ("--max-update 5", "--max-update 6 --max-epoch 9", False),
        ("--max-update 5", "--max-epoch 900", False),
    ],
)
def test_no_limit_may_shrink(old, new, longer):
    assert flags.is_longer(read(old), read(new)) == longer


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ("--lr-scheduler inverse_sqrt", None),
        ("--lr-scheduler cosine --lr-period-updates 4", None),
        ("--lr-scheduler tri_stage --decay-steps 4", None),
        ("--lr-scheduler polynomial_decay --total-num-update 20", None),
        ("--lr-scheduler polynomial_decay --total-num-update 19", "depends on the total"),
        ("--lr-scheduler polynomial_decay", "depends on the total"),
        ("--lr-scheduler cosine", "depends on the total"),
        ("--lr-scheduler tri_stage --phase-ratio [.1,.4,.5]", "depends on the total"),
        ("--lr-scheduler reduce_lr_on_plateau", "would miss"),
        ("--lr-scheduler mine", "not known"),
        ("--patience 3", "anew"),
    ],
)
def test_a_schedule_must_not_depend_on_where_training_ended(given, reason):
    found = why_schedule_is_fixed(
        read(f"{given} --max-update 10"), read(f"{given} --max-update 20")
    )
    assert reason in found if reason else found is None
