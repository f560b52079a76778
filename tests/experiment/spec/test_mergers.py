from types import SimpleNamespace

from fairseq_caps.experiment.spec import mergers


def test_only_a_system_with_a_merger_has_a_control_and_never_itself():
    known = dict.fromkeys(["mine", "plain"], SimpleNamespace(control="plain"))
    mine = {"--caps-routing": ("mine",)}
    assert mergers.control_of(mine, known) == "plain"
    assert mergers.control_of({"--caps-routing": ("plain",)}, known) is None
    assert mergers.control_of(mine | mergers.STOCK, known) is None
