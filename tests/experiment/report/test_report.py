import base64
import json
import math
import re
import shutil
import statistics
import xml.etree.ElementTree as ET
from collections import Counter

import pytest
import sacrebleu

from fairseq_caps import scoring
from fairseq_caps.cli import main
from fairseq_caps.experiment.report import plots
from fairseq_caps.experiment.report.gathering import gather
from fairseq_caps.experiment.store.run import Run

pytestmark = pytest.mark.slow

HOSTILE = "<script>alert(1)</script> & | *x* \\input{y} $z$"


def test_no_difference_is_said_first_in_every_format(staged):
    run = staged({"stock": 0.2, "em": 0.2})
    verdict = "No detectable difference between stock and em on news."
    assert run.report()["verdict"] == verdict
    assert f"<body>\n<h1>{verdict}</h1>" in (run.out / "report.html").read_text("utf-8")
    assert (run.out / "report.md").read_text("utf-8").startswith(f"**{verdict}**")
    assert (run.out / "report.tex").read_text("utf-8").startswith(verdict)


def test_the_verdict_has_the_sign_the_control_and_the_figures_of_compare(staged):
    run = staged({"stock": 0.3, "uniform": 0.1, "dynamic": 0.6, "em": 0.1})
    report = run.report()
    outputs = {
        system["name"]: sorted(run.out.glob(f"systems/{system['name']}/*/translations/news.txt"))
        for system in report["systems"]
    }
    expected = scoring.compare(outputs, [run.root / "text/news.de"], paired_seeds=True)
    endpoint, control = report["comparisons"][:2]
    assert [row["p_holm"] for row in endpoint["systems"]] == [s.p_holm for s in expected.systems]
    assert f"em scores {expected['em'].delta:.2f} BLEU higher than stock" in report["verdict"]
    assert f"dynamic scores {-expected['dynamic'].delta:.2f} BLEU lower" in report["verdict"]
    assert all(len({out["text"] for out in one["outputs"]}) == 2 for one in report["examples"])
    assert [row["name"] for row in control["systems"]] == ["uniform", "dynamic", "em"]
    page = (run.out / "report.html").read_text("utf-8")
    assert "lower than uniform; there is no detectable difference for em." in page
    assert "To credit routing" not in page


def test_a_gain_of_em_over_uniform_is_not_credited_to_routing(staged):
    warnings = staged({"stock": 0.5, "uniform": 0.5, "em": 0.1}).report()["warnings"]
    assert any(text.startswith("em differs from uniform not only in routing") for text in warnings)


def test_no_difference_comes_with_the_power_in_every_format(staged, capsys):
    run = staged({"stock": 0.2, "em": 0.2})
    row = run.report()["comparisons"][0]["systems"][1]
    power = f"chance of detecting a true difference of {row['detectable']:.2f} BLEU"
    pages = [(run.out / f"report.{suffix}").read_text("utf-8") for suffix in ("html", "md", "tex")]
    for text in (*pages, capsys.readouterr().out):
        assert power in text
        assert f"0.5 BLEU would take {row['seeds_needed']:,} seeds per system" in text
    assert f"| em | {row['hyp_length'] / row['ref_length']:.3f} |" in pages[1]


def test_seeds_are_paired_only_if_all_systems_have_the_same(staged):
    run = staged({"stock": 0.3, "em": 0.2}, score={"endpoint": ["news"], "paired_seeds": True})
    outputs = {
        name: sorted(run.out.glob(f"systems/{name}/*/translations/news.txt"))
        for name in ("stock", "em")
    }
    expected = scoring.compare(outputs, [run.root / "text/news.de"], paired_seeds=True)
    assert run.report()["comparisons"][0]["systems"][1]["p"] == expected["em"].p
    for name, seed in (("stock", 1), ("em", 2)):  # as many on each side, and not the same
        shutil.rmtree(run.training(name, seed))
    report = run.report()
    assert not any(one["paired_seeds"] for one in report["comparisons"] + report["losses"])
    assert any("does not pair them" in line for line in report["warnings"])


def test_each_merger_meets_its_own_controls_or_is_flagged(staged):
    flags = {
        "far": "--caps-routing gate-control --lr 1",
        "wide": "--caps-positions none --encoder-ffn-embed-dim 99 --dropout 0",
        "gate-control": "--caps-routing gate-control --caps-positions dectop,EDtop",
        "em": "--caps-iterations 2 --caps-num-output 2",
        "uniform": "--caps-routing uniform --caps-positions Enc1",
    }
    sizes = {"gate": 5000, "far": 5000, "gate-control": 5000, "wide": 5100, "feedback": 10_000}
    sizes |= {"em": 2000, "uniform": 1000}
    report = staged(dict.fromkeys(["stock", *sizes], 0.3), [1], flags, sizes).report()
    families = [
        (one["kind"], *(row["name"] for row in one["systems"]))
        for one in report["comparisons"]
        if one["kind"] in ("control", "size")
    ]
    assert families == [
        ("control", "gate-control", "gate"),
        ("control", "uniform", "em"),
        ("size", "wide", "gate"),
    ]
    warnings = "\n".join(report["warnings"])
    assert re.findall(r"(\S+) also differ in (.*)", warnings) == [
        ("uniform", "--caps-num-output, --caps-positions, size."),
        ("wide", "--dropout."),
    ]
    assert "No control for size: the parameters of feedback (+10,000), em (+2,000) " in warnings


def test_only_the_endpoint_decides_and_the_mean_of_all_is_shown_too(staged):
    run = staged({"stock": 0.3, "em": {"dev": 0.3, "news": 0.3, "talks": 0.0}})
    report = run.report()
    assert report["verdict"].startswith("No detectable difference")
    scores = [
        sacrebleu.corpus_bleu(
            path.read_text("utf-8").splitlines(),
            [(run.out / f"data/raw/{name}.de").read_text("utf-8").splitlines()],
        ).score
        for name in ("news", "talks")
        for path in run.out.glob(f"systems/em/*/translations/{name}.txt")
    ]
    everything = report["comparisons"][-1]
    assert everything["systems"][1]["bleu"] == pytest.approx(statistics.mean(scores))
    assert everything["systems"][1]["p"] < 0.01


def test_one_seed_is_not_passed_off_as_a_finding(staged):
    assert "luck of the seed" in staged({"stock": 0.4, "em": 0.1}, seeds=[1]).report()["verdict"]


def test_a_partial_run_is_provisional_and_no_system_stands_in_for_the_baseline(staged):
    run = staged({"stock": 0.3, "dynamic": 0.3, "em": 0.1})
    (run.training("em", 3) / "translations/talks.txt").unlink()
    report = run.report()
    assert report["verdict"].startswith("Provisional, with 8 of 9 trainings finished: on news, em")
    assert report["systems"][2]["tested_seeds"] == [1, 2]
    assert "Not finished: em seed 3." in report["warnings"]
    shutil.rmtree(run.out / "systems/stock")
    report = run.report()
    assert report["verdict"] == "No verdict yet, with 5 of 9 trainings finished."
    assert {row["p"] for one in report["comparisons"] for row in one["systems"]} == {None}


@pytest.mark.parametrize(("protocol", "shown"), [("sacrebleu", True), ("tokenized", False)])
def test_published_figures_stand_only_beside_the_same_protocol(staged, protocol, shown):
    published = {"source": "A (1)", "protocol": protocol, "sets": ["talks"], "bleu": {"em": 12.34}}
    run = staged({"stock": 0.3, "em": 0.3}, published=published)
    talks = run.report()["comparisons"][2]["systems"][1]
    text = (run.out / "report.md").read_text("utf-8")
    assert (f"| em | {talks['bleu']:.2f} ± {talks['bleu_sd']:.2f} | 12.34 |" in text) == shown
    assert ("another protocol" in text) != shown


@pytest.mark.usefixtures("rendered_plots")
def test_the_page_is_self_contained_and_text_stays_text(staged):
    run = staged({"stock": 0.0, "em": 0.0}, seeds=[1], notes=[HOSTILE])
    output = run.training("em") / "translations/news.txt"
    lines = output.read_text("utf-8").splitlines(keepends=True)
    output.write_text("".join([*lines[:4], HOSTILE + "\n", *lines[5:]]), "utf-8")
    (example,) = run.report()["examples"]
    assert (example["line"], example["outputs"][1]["text"]) == (5, HOSTILE)
    page, markdown, latex = (
        (run.out / f"report.{suffix}").read_text("utf-8") for suffix in ("html", "md", "tex")
    )
    assert page.count("&lt;script&gt;") == markdown.count(r"\<script\>") == 2
    assert "<script" not in page
    assert r"\input" not in latex
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 4  # differences, learning curves, entropy and words
    for source in sources:
        svg = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert "em" in {text.strip() for text in ET.fromstring(svg).itertext()}


@pytest.mark.usefixtures("rendered_plots")
def test_every_format_names_the_data_and_the_plots_are_files_too(staged, capsys):
    run = staged({"stock": 0.5, "em": 0.0}, seeds=[1], notes=["# no heading", "1. no list"])
    (run.out / "figures/notes.txt").touch()
    run.report()
    pages = [(run.out / f"report.{suffix}").read_text("utf-8") for suffix in ("md", "html", "tex")]
    for text in (*pages, capsys.readouterr().out):
        assert (
            "English to German (en-de), 330 training pairs; the endpoint has 75 sentences" in text
        )
    assert "\n- \\# no heading\n- 1\\. no list\n" in pages[0]
    assert set(re.findall(r"0\.000\d|< ?0\.0+1", pages[0].partition("Loss on")[0])) == {"0.0001"}
    assert (run.out / "figures/differences.pdf").read_bytes().startswith(b"%PDF")
    assert (run.out / "figures/frequency.png").read_bytes().startswith(b"\x89PNG")
    shutil.rmtree(run.out / "systems/em")
    run.report()
    assert not list(run.out.glob("figures/differences.*"))
    assert (run.out / "figures/notes.txt").exists()


def test_word_accuracy_counts_the_training_text(staged):
    run = staged({"stock": 0.5, "em": 0.0}, seeds=[1])
    split = sacrebleu.BLEU().tokenizer
    train, news = (
        split((run.root / f"text/{n}.de").read_text("utf-8").replace("\n", " ")).split()
        for n in ("train", "news")
    )
    counts = Counter(train)
    buckets = run.report()["comparisons"][0]["by_frequency"]
    assert sum(one["words"] for one in buckets) == len(news)
    for one in buckets:
        inside = sum(
            one["low"] <= counts[w] <= (1e9 if one["high"] is None else one["high"]) for w in news
        )
        assert (one["words"], one["f_measure"]["em"]) == (inside, 100)
    assert 50 < buckets[-1]["f_measure"]["stock"] < 80


def test_small_buckets_are_drawn_faintly(staged):
    results = gather(Run.open(staged({"em": 0.2}, seeds=[1]).out))
    buckets = results.endpoint_scores.by_frequency
    faint, bold = plots._frequency(results).axes[0].lines
    assert list(faint.get_ydata()) == [bucket.f_measure["em"] for bucket in buckets]
    assert faint.get_alpha() < 0.5
    is_small = [bucket.words < 20 for bucket in buckets]
    assert [math.isnan(score) for score in bold.get_ydata()] == is_small
    assert set(is_small) == {True, False}


def test_the_two_validation_losses_have_titles_of_their_own(finished):
    report = finished.report()
    text = (finished.out / "report.md").read_text("utf-8")
    for title, loss in (
        ("Loss at last checkpoint", report["systems"][0]["valid_loss"]),
        ("Final model's loss", report["losses"][0]["systems"][0]["loss"]),
    ):
        first_row = text.partition(f"| {title} |")[2].splitlines()[2]
        assert f"| {loss:.3f} |" in first_row


@pytest.mark.parametrize(
    ("curve", "entropy", "warned"),
    [([3.2, 3.1, 3.05, 3.0], 0.95, True), ([4, 3.5, 3.01, 3.0], 0.94, False)],
)
def test_a_falling_loss_and_flat_routing_are_warned_of(staged, curve, entropy, warned):
    run = staged({"em": 0.2}, seeds=[1])
    points = {"valid_curve": list(enumerate(curve, 1)), "entropy_curves": {"ED1": [[4, entropy]]}}
    (run.training("em") / "training.json").write_text(json.dumps(run.summary("em") | points))
    warnings = "".join(run.report()["warnings"])
    assert ("was still falling, by up to 0.05" in warnings) == ("ended flat" in warnings) == warned


@pytest.mark.parametrize(
    ("entropy", "said"),
    [
        (0.5, ""),
        (0.97, " Routing ended flat in em at ED1: the couplings are nearly uniform."),
        (0.01, " Routing ended frozen in em at ED1: the couplings are nearly one-hot."),
    ],
)
def test_the_verdict_says_when_routing_ended_flat_or_frozen(staged, entropy, said):
    run = staged({"stock": 0.2, "em": 0.2}, seeds=[1])
    for name, curves in (("stock", {}), ("em", {"ED1": [[4, entropy]], "Dec1": [[4, 0.5]]})):
        summary = run.summary(name) | {"entropy_curves": curves}
        (run.training(name) / "training.json").write_text(json.dumps(summary))
    assert run.report()["verdict"].endswith(f"is not counted.{said}")


def test_the_verdict_says_when_precisions_differ_and_the_method_what_was_averaged(staged):
    run = staged({"stock": 0.2, "em": 0.2}, seeds=[1])
    assert "precision" not in run.report()["verdict"]
    launch = run.training("em") / "launch.json"
    launch.write_text(json.dumps(json.loads(launch.read_text()) | {"precision": "fp16"}))
    for name in ("stock", "em"):
        summary = run.summary(name) | {"averaged_updates": [87, 94]}
        (run.training(name) / "training.json").write_text(json.dumps(summary))
    assert run.report()["verdict"].endswith("The trainings differ in precision: fp16; fp32.")
    assert set(re.findall(r"mean of the last (\d)", (run.out / "report.md").read_text())) == {"2"}


def test_a_warning_cites_a_path_in_the_run_however_that_is_named(staged, monkeypatch):
    run = staged({"stock": 0.2, "em": 0.2}, seeds=[1])
    for name, end in (("stock", "@@ a"), ("em", " .")):
        output = run.training(name) / "translations/news.txt"
        output.write_text(re.sub(r"\.?\n", f"{end}\n", output.read_text("utf-8")), "utf-8")
    monkeypatch.chdir(run.root)
    for given in ("my run", "my run/data/.."):
        main(["report", given])
        warnings = json.loads((run.out / "report.json").read_text("utf-8"))["warnings"]
        (cited,) = (line.partition(" has ")[0] for line in warnings if "subword marks" in line)
        assert cited == "systems/stock/seed1/translations/news.txt"
        assert "tokenised" not in "".join(warnings)
