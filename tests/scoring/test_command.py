import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_caps.cli import main
from fairseq_caps.scoring import compare, options

NAME = "=a_b&c|d"


@pytest.fixture
def arguments(corpus, write):
    files = [write(f"run{n}", corpus.system(n)) for n in range(7)]
    systems = [f"base={','.join(files[:3])}", f"{NAME}={','.join(files[3:6])}", files[6]]
    return [*systems, "--ref", write("ref.de", corpus.ref), "--resamples", "200"]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        main(["compare", *arguments])
        return capsys.readouterr()

    return run


def test_json_is_the_functions_result(run, arguments):
    flags = "--protocol nist --ref-length shortest --tokenize char --test randomisation --seed 3"
    flags += " --source ref.de --length-bins 5,9 --format json"
    found = json.loads(run(*arguments, *flags.split()).out)
    expected = compare(
        arguments[:3],
        "ref.de",
        source="ref.de",
        protocol="nist",
        ref_length="shortest",
        tokenize="char",
        test="randomization",
        seed=3,
        resamples=200,
        length_bins=[5, 9],
    )
    assert found == json.loads(json.dumps(expected.to_dict()))
    assert [system["name"] for system in found["systems"]] == ["base", NAME, "run6"]
    assert {"name", "bleu", "chrf", "delta", "ci", "p"} <= set(found["systems"][0])
    assert found["format_version"] == 1


@pytest.mark.parametrize("format", options.FORMATS)
def test_every_format_gives_the_protocol_and_what_is_not_counted(run, arguments, format):
    flags = "--protocol", "nist", "--source", "ref.de", "--length-bins=20", "--format", format
    out = run(*arguments, *flags).out
    assert out.count("nist") >= (1 if format == "json" else 2)
    assert "tok:13a" in out
    assert "not counted" in out
    assert "not counted" not in run(*arguments[:2], *arguments[3:], *flags).out
    assert "not counted" in run(*arguments[:2], *arguments[3:], *flags, "--test=randomization").out


@pytest.mark.parametrize(("metric", "prefix"), [("bleu", ""), ("chrf", "chrf_")])
def test_the_table_shows_the_results(run, arguments, metric, prefix):
    system = json.loads(run(*arguments, "--format=json").out)["systems"][1]
    delta, (low, high), *ps = (system[prefix + key] for key in ("delta", "ci", "p", "p_holm"))
    ps.append(system["p_holm" if prefix else "chrf_p_holm"])  # the other metric's
    row = run(*arguments, "--metric", metric).out.splitlines()[5]
    scores = "{bleu:.2f} ± {bleu_sd:.2f} {chrf:.2f} ± {chrf_sd:.2f}".format(**system)
    test = f"{delta:+.2f} [{low:+.2f}, {high:+.2f}] {ps[0]:.4f} {ps[1]:.4f} {ps[2]:.4f}"
    assert " ".join(row.split()) == f"{NAME} 3 {scores} {test}"


def test_one_system_is_just_scored(run, arguments):
    out = run(*arguments[2:]).out
    assert out.splitlines()[2].split() == ["System", "BLEU", "chrF"]
    assert "counted" not in out


def test_names_stay_text(run, arguments):
    assert r"| =a\_b\&c\|d | 3 |" in run(*arguments, "--format=markdown").out
    assert r"=a\_b\&c\textbar{}d & 3 &" in run(*arguments, "--format=latex").out
    rows = list(csv.DictReader(io.StringIO(run(*arguments, "--format=csv").out)))
    assert [row["name"] for row in rows] == ["base", f"'{NAME}", "run6"]
    assert float(rows[1]["delta"]) == pytest.approx(float(rows[1]["bleu"]) - float(rows[0]["bleu"]))


@pytest.mark.filterwarnings("error")
def test_warnings_stay_out_of_the_results(run, write):
    done = run(write("hyp", ["a@@ b"]), "--ref", write("ref", ["ab"]), "--format=json")
    assert done.err.startswith("warning: hyp has BPE's subwords, which were joined")
    assert json.loads(done.out)["warnings"][0]["code"] == "subwords"


@pytest.mark.slow
def test_the_parser_needs_no_library():
    code = "import argparse, sys; from fairseq_caps.cli import compare\n"
    code += "compare.configure(argparse.ArgumentParser()); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    imported = set(done.stdout.split())
    assert "fairseq_caps.scoring.metrics" in imported
    assert not imported & {"numpy", "sacrebleu", "scipy"}


@pytest.mark.slow
def test_the_script_reads_a_pipe_and_needs_no_torch(write):
    script = Path(__file__).parents[2] / "scripts/significance.py"
    command = [sys.executable, "-Ximporttime", script, "-", "--ref", write("ref", ["a b c d"])]
    done = subprocess.run(command, input="a b c d", capture_output=True, text=True, check=True)
    assert "100.00" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "sacrebleu" in imported
    assert not imported & {"torch", "fairseq"}

    del command[1]
    done = subprocess.run(command, input="a\nb\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: - has 2 lines but ref has 1; they need the same number\n"
