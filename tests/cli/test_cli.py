import json
from pathlib import Path

import pytest

from fairseq_caps.cli import main

QUICK = ["--size=tiny", "--tokens=64", "--sentences=1", "--vocab-size=50", "--rounds=2"]
QUICK += ["--routing=em"]


def without(fairseq, modules, *argv, **options):
    code = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    return fairseq.python(code + "from fairseq_caps.cli import main; main()", *argv, **options)


@pytest.mark.parametrize("argv", [["--help"], ["bench", "--help"], ["--version"], ["path"]])
def test_light_commands_import_neither_torch_nor_fairseq(fairseq, argv):
    assert "fairseq" in without(fairseq, ["torch", "fairseq"], *argv).stdout


def test_path_is_the_user_dir(capsys):
    main(["path"])
    assert (Path(capsys.readouterr().out.strip()) / "models" / "caps_transformer.py").is_file()


@pytest.mark.parametrize("argv", [[], ["train"], ["bench", "--rounds", "1"]])
def test_a_wrong_command_line_gets_one_line(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")


def test_bench_refuses_an_override_that_would_falsify_its_labels(monkeypatch):
    monkeypatch.setenv("FAIRSEQ_CAPS_BACKEND", "reference")
    with pytest.raises(SystemExit, match="FAIRSEQ_CAPS_BACKEND=reference"):
        main(["bench"])


@pytest.mark.slow
def test_the_routing_part_of_bench_needs_torch_alone(fairseq):
    argv = ["bench", "--part", "routing", "--backend", "reference", "eager", *QUICK]
    table = without(fairseq, ["fairseq", "sacrebleu", "omegaconf"], *argv).stdout
    assert [table.count(name) for name in ("\nstock", "em reference", "em eager")] == [2, 1, 2]


@pytest.mark.slow
def test_the_capsnet_part_of_bench_needs_torch_alone(fairseq):
    argv = ["bench", "--part", "capsnet", "--images", "2", "--rounds", "2", "--format", "json"]
    absent = ["fairseq", "scipy", "PIL", "matplotlib", "rich"]
    results = json.loads(without(fairseq, absent, *argv).stdout)["results"]
    assert [row["system"] for row in results[:4]] == ["stock", "reference", "conv2d", "tuned"]
    assert all("2 images" in row["task"] and len(row["seconds"]) == 2 for row in results)


@pytest.mark.slow
def test_bench_times_whole_models(fairseq):
    argv = ["bench", "--part", "train", "decode", "--backend", "eager", "--format", "json", *QUICK]
    results = json.loads(without(fairseq, [], *argv).stdout)["results"]
    assert [row["system"] for row in results] == ["stock", "em eager"] * 2
    for stock, caps in (results[:2], results[2:]):
        assert len(caps["seconds"]) == 2
        assert caps["speed"] == pytest.approx(sum(stock["seconds"]) / sum(caps["seconds"]))
