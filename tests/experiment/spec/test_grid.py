import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.recipe import Recipe

TABLE = {
    "format_version": 1,
    "seeds": [1],
    "data": {},
    "train": {"tokens_per_update": 1},
    "score": {"endpoint": ["test"]},
}


def recipe(grid, own="--caps-routing em  # ours", **more):
    systems = {"stock": {}, "em": {"flags": own, "grid": grid}}
    return Recipe.from_table({**TABLE, "scan": True, "systems": systems, **more}, "my", "my.toml")


def test_a_scan_takes_the_product():
    found = recipe({"--caps-positions": ["ED3,Dec3", "all"], "lr": [1e-3, "2e-3"]})
    assert {name: flags.text(one.flags) for name, one in found.systems.items()} == {
        "stock": "",
        "em_positions-ED3+Dec3_lr-0.001": "--caps-routing em --caps-positions ED3,Dec3 --lr 0.001",
        "em_positions-ED3+Dec3_lr-2e-3": "--caps-routing em --caps-positions ED3,Dec3 --lr 2e-3",
        "em_positions-all_lr-0.001": "--caps-routing em --caps-positions all --lr 0.001",
        "em_positions-all_lr-2e-3": "--caps-routing em --caps-positions all --lr 2e-3",
    }
    assert len(found.select(["em"], [])) == 4
    assert Recipe.from_table(found.table, "my", "run.json").systems == found.systems


def test_a_switch_and_a_value_with_spaces():
    found = recipe({"--caps-keep-out-proj": [True, False], "--adam-betas": ["(0.9, 0.98)"]}, "")
    on, off = (found.systems[f"em_keep-out-proj-{s}_adam-betas-0.9+0.98"] for s in ("on", "off"))
    assert off.flags == {"--adam-betas": ("(0.9, 0.98)",)}
    assert on.flags == {**off.flags, "--caps-keep-out-proj": ()}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "expected flags with lists"),
        ({"--lr": 1}, "--lr needs a list"),
        ({"--lr": []}, "--lr needs a list"),
        ({"--lr": [1, 1]}, "two systems would be named em_lr-1"),
        ({"--caps-routing": ["em", "gate"]}, "among the system's flags too"),
        ({"--seed": [1, 2]}, "use --seeds"),
        ({f"--{name}": list(range(11)) for name in "abc"}, "1,331 systems"),
    ],
)
def test_a_bad_grid(grid, message):
    with pytest.raises(UsageError, match=f"^my.toml: .*{message}"):
        recipe(grid)


def test_a_scan_has_one_baseline():
    with pytest.raises(UsageError, match="a scan has one baseline"):
        recipe({}, systems={"stock": {"grid": {"--lr": [1, 2, 3]}}})


def test_a_shared_switch_cannot_be_turned_off(lab):
    lab.edit("em.flags", 'em.grid = { "--share-all-embeddings" = [true, false] }\nem.flags')
    assert "cannot turn off --share-all-embeddings" in lab.refused()
