import re
import statistics
import sys
from pathlib import Path

import pytest
import sacrebleu

pytestmark = pytest.mark.slow

# Prints as comet-score does. Its score is how far a translation's length is from its reference's.
STAND_IN = f"""#!{sys.executable}
import sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
_, outputs, references = (open(given[flag]).read().splitlines() for flag in ("-s", "-t", "-r"))
for index, (output, reference) in enumerate(zip(outputs, references)):
    gap = abs(len(output) - len(reference)) / 100
    print(f"{{given['-t']}}\\tSegment {{index}}\\tscore: {{gap:.4f}}")
print(f"{{given['-t']}}\\tscore: 0.5")
"""
PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
COMET = re.search(r"^command = '''\n.*?'''", PAGE, re.DOTALL | re.MULTILINE)[0]


def score_with(lab, keys):
    lab.edit('endpoint = ["news"]', f'endpoint = ["news"]\n{keys}')


def test_the_documented_command_decides(lab, original, capsys):
    (lab.root / "comet-score").write_text(STAND_IN)
    (lab.root / "comet-score").chmod(0o755)
    command = COMET.replace("comet-score", "./comet-score")
    score_with(lab, f'metric = "Gap"\nlower_is_better = true\n{command}')
    assert lab.run("--reuse", str(original.out)) == []
    references = (lab.root / "text/news.de").read_text("utf-8").splitlines()
    stock, em = (
        statistics.mean(
            abs(len(a) - len(b)) / 100
            for a, b in zip(lab.lines(s, "news"), references, strict=True)
        )
        for s in ("stock", "em")
    )
    (lab.root / "comet-score").unlink()  # a report runs nothing
    report = lab.report()
    assert report["comparisons"][0]["systems"][1]["score_delta"] == pytest.approx(em - stock)
    assert "Gap" in report["verdict"]
    assert f"em: {em - stock:+.4f} Gap against stock" in (lab.out / "report.md").read_text()
    assert "Gap: lower is better" in capsys.readouterr().out
    assert "not found" in lab.refused("--", "--max-update", "99")
    assert lab.summary("em")["updates"] == 94
    lab.edit("./comet-score", "./other")
    assert "[score] command was" in lab.refused()
    with pytest.raises(SystemExit, match="--trust-plugins"):
        lab.decode("--", "--beam", "1")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("command = 'no-such-program'", "no-such-program: .*not found"),
        ("command = 'true'", r'wrote nothing to "\$SCORES"'),
        ("""command = 'echo 1 > "$SCORES"'""", "has 1 scores but the set has 3 sentences"),
        ("""command = 'cp "$SOURCE" "$SCORES"'""", "is not one number"),
        ("metric = 'comet'", "needs a command"),
        ("metric = 'BLEU'\ncommand = 'true'", "is built in"),
        ("lower_is_better = true", "goes with a command"),
    ],
)
def test_a_mistake_costs_no_training(lab, keys, message):
    score_with(lab, keys)
    assert re.search(message, lab.refused())


def test_a_command_that_fails_on_the_test_set_can_be_mended(lab, original):
    score_with(lab, """command = 'sed "s/.*/1/; 20q" "$SOURCE" > "$SCORES"'""")
    with pytest.raises(SystemExit, match="command on news of stock seed 1 failed"):
        lab.run("--reuse", str(original.out))
    lab.edit("s/.*/1/; 20q", "s/.*/2/")
    assert lab.run() == []
    assert {one["valid_score"] for one in lab.report()["systems"]} == {2}
    lab.training("em").joinpath("translations/dev.scores").write_text("5\n" * 13)
    lab.training("em").joinpath("translations/dev.txt").unlink()
    assert lab.run() == ["translating dev with em seed 1"]
    assert {one["valid_score"] for one in lab.report()["systems"]} == {2}


def test_ter_decides_and_a_scan_takes_the_lowest(lab, original):
    score_with(lab, 'metric = "TER"')
    lab.edit("seeds = [1]", "seeds = [1]\nscan = true")
    lab.edit('em.flags = "--caps-routing em"', 'em.grid = { "--caps-routing" = ["em", "uniform"] }')
    lab.run("--reuse", str(original.out))
    references = [(lab.root / "text/dev.de").read_text("utf-8").splitlines()]
    names = ["em_routing-em", "em_routing-uniform"]
    ter = {one: sacrebleu.corpus_ter(lab.lines(one, "dev"), references).score for one in names}
    report = lab.report()
    assert [one["valid_score"] for one in report["systems"][1:]] == pytest.approx([*ter.values()])
    assert len(set(ter.values())) == 2
    assert report["scan"]["winner"] == min(ter, key=ter.get)
    assert "TER" in report["verdict"]
