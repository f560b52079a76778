"""Kills, changes, and the stored format."""

import itertools
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fairseq_caps import files
from fairseq_caps.corpora import Prepared, workers
from fairseq_caps.corpora.folder import PreparedOtherwiseError
from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.pipeline import prepare_folder
from fairseq_caps.corpora.steps.words import Words
from fairseq_caps.errors import NewerFormatError, UsageError
from fairseq_caps.text.lines import read_lines

FIXTURE = Path(__file__).parents[1] / "fixtures" / "prepared1"


def content(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def killed_at(step, run):
    """Run in a child that is killed just before its `step`th rename."""
    if (pid := os.fork()) == 0:
        calls = itertools.count()

        def trap(function):
            def trapped(*args, **kwargs):
                if next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*args, **kwargs)

            return trapped

        Path.rename, os.replace = trap(Path.rename), trap(os.replace)
        try:
            run()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.slow
def test_killed_at_each_step_it_finishes_with_the_same_files(small, capsys):
    expected = content(small("whole").folder)
    kept = []
    for step in itertools.count():
        if not killed_at(step, small):
            break
        with pytest.raises(UsageError, match="not finished"):
            Prepared(small.out)
        capsys.readouterr()
        assert content(small().folder) == expected
        kept.append(capsys.readouterr().err.count("kept from an earlier run"))
        shutil.rmtree(small.out)
    assert kept == sorted(kept)
    assert set(kept) == {0, 1, 2, 3}


@pytest.mark.slow
def test_killed_while_overwriting_it_is_old_or_unfinished_never_mixed(small):
    old, new = small("old", vocab_size=20), small("new")
    for step in itertools.count():
        shutil.copytree(old.folder, small.out)
        if not killed_at(step, lambda: small(overwrite=True)):
            break
        if (small.out / "manifest.json").exists():
            assert Prepared(small.out).fingerprint == old.fingerprint
        assert small(overwrite=True).fingerprint == new.fingerprint
        shutil.rmtree(small.out)
    assert step > 5


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_signal_leaves_no_worker_and_no_traceback(small, how):
    small.write_pairs("train", small.pairs["train"] * 110)
    command = [sys.executable, "-m", "fairseq_caps", *small.argv(), "--workers=2"]
    partial = small.out / "work" / ".tokenized.partial" / "train.de"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (partial.exists() and partial.stat().st_size):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(how)
        # The pipe stays open while any worker lives.
        assert process.communicate(timeout=60)[1] == ""
    assert process.returncode in (-signal.SIGKILL, 130)
    assert small().manifest["train"]["kept"] == 6600


def test_killed_worker_is_one_line():
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(UsageError, match="lack of memory"):
        list(workers.mapped(die, [1, 2], 2))
    with pytest.raises(UsageError, match="lack of memory"):
        list(workers.mapped_in_own_processes(die, [1], 2, lambda: None))


@pytest.mark.parametrize("cores", [1, 2])
def test_long_jobs_end_at_once_on_ctrl_c_or_a_failure(cores):
    def interrupt():
        raise KeyboardInterrupt

    start, others = time.monotonic(), multiprocessing.active_children()
    with pytest.raises(KeyboardInterrupt):
        list(workers.mapped_in_own_processes(time.sleep, [60, 60], cores, interrupt))
    with pytest.raises(ValueError, match="negative"):
        list(workers.mapped_in_own_processes(time.sleep, [-1, 60], cores, lambda: None))
    assert time.monotonic() - start < 30
    assert set(multiprocessing.active_children()) <= set(others)


@pytest.mark.parametrize("subword", ["bpe", "sentencepiece"])
def test_result_depends_on_neither_workers_nor_place(small, subword, monkeypatch):
    one = small("one", subword=subword, workers=1)
    monkeypatch.setattr("fairseq_caps.corpora.steps.cleaning.CHUNK_PAIRS", 7)
    assert content(small("three", subword=subword, workers=3).folder) == content(one.folder)


def test_finished_folder_is_left_alone_and_warns_again(small, capsys):
    small(vocab_size=9999)
    shutil.rmtree(small.out / "work")
    for lang in ("en", "de"):
        (small.folder / f"train.{lang}").rename(small.folder / f"moved.{lang}")
    before = {path: path.stat().st_mtime_ns for path in small.out.rglob("*")}
    capsys.readouterr()
    small(vocab_size=9999, train=small.folder / "moved")
    assert {path: path.stat().st_mtime_ns for path in small.out.rglob("*")} == before
    assert "was cut" in capsys.readouterr().err


def test_changed_setting_is_refused_by_name(small, capsys):
    before = content(small().folder)
    with pytest.raises(UsageError, match=r"with --vocab-size 40, not 30; .*--overwrite"):
        small(vocab_size=30)
    with pytest.raises(PreparedOtherwiseError) as refused:
        small(test=None)
    assert refused.value.change == "with the sets dev, news, not dev"
    assert content(small.out) == before
    changed = small(vocab_size=30, test=None, overwrite=True)
    assert "tokenized: kept" in capsys.readouterr().err
    assert content(changed.folder) == content(small("new", vocab_size=30, test=None).folder)


@pytest.mark.parametrize("name", ["train.de", "news.de"])
def test_changed_input_is_noticed_whatever_its_size_and_date(small, name):
    old, path = small(), small.folder / name
    stat = path.stat()
    path.write_bytes(path.read_bytes().replace(b"Haus", b"Maus"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(UsageError, match=f"before {path} changed"):
        small()
    assert small(overwrite=True).fingerprint == small("new").fingerprint != old.fingerprint


def test_failed_overwrite_keeps_the_old_result(small):
    old = small()
    small.write("train.de", ["too few"])
    with pytest.raises(UsageError, match="same number"):
        small(overwrite=True)
    assert Prepared(small.out).fingerprint == old.fingerprint


@pytest.mark.parametrize("name", ["raw/news.de", "data-bin/train.en-de.en.bin"])
def test_damaged_files_are_noticed_and_restored(small, name):
    before = content(small().folder)
    for path in (small.out / name, small.out / "work" / "tokenized" / "train.en"):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(UsageError, match=f"{name} has changed"):
        Prepared(small.out)
    assert content(small().folder) == before


def test_other_peoples_files_are_not_overwritten(small):
    small.write("out/manifest.json", ["{}"])
    with pytest.raises(UsageError, match="was not made by fairseq-caps prepare"):
        small(overwrite=True)
    assert content(small.out) == {Path("manifest.json"): b"{}\n"}
    with pytest.raises(UsageError, match="is a file"):
        small("train.en")
    ours = small("ours").folder
    with pytest.raises(UsageError, match="which will be replaced"):
        small("ours", train=ours / "raw" / "news", overwrite=True)


def test_two_processes_cannot_share_a_folder(small):
    small.out.mkdir()
    with files.exclusive(small.out), pytest.raises(UsageError, match="in use"):
        small()


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    moved = shutil.copytree(FIXTURE, tmp_path / "moved")
    expected = json.loads((moved / "expected.json").read_bytes())
    prepared = Prepared(moved)
    assert prepared.fingerprint == expected["fingerprint"]
    assert list(map(prepared.encode, read_lines(prepared.valid.source))) == expected["encoded"]
    assert prepared.decode("Der H@@ und schl@@ äft , oder ?") == "Der Hund schläft, oder?"
    assert [len(one.references) for one in prepared.tests] == [2]
    assert "4 kept" in prepared.summary()
    files.write_json(moved / "manifest.json", {**prepared.manifest, "format_version": 4})
    with pytest.raises(NewerFormatError, match=r"format version 4.*upgrade"):
        Prepared(moved)
    lacking = {**prepared.manifest, "settings": {"source_lang": "en", "target_lang": "de"}}
    wrong = {**prepared.manifest, "settings": {**prepared.manifest["settings"], "vocab": 3}}
    for text in ("{", "[]", json.dumps(lacking), json.dumps(wrong)):
        (moved / "manifest.json").write_text(text)
        with pytest.raises(UsageError, match="damaged"):
            Prepared(moved)


def test_version_2_opens():
    stored = FIXTURE.with_name("prepared2")
    for name, expected in json.loads((stored / "expected.json").read_bytes()).items():
        prepared = Prepared(stored / name)
        assert prepared.fingerprint == expected["fingerprint"]
        assert list(map(prepared.encode, read_lines(prepared.valid.source))) == expected["encoded"]
        assert list(map(prepared.decode, expected["encoded"])) == expected["decoded"]
        assert expected["ceiling"] in prepared.summary()


def test_a_folder_of_the_first_rules_stays_as_it_was_made(small, capsys):
    small.write_pairs("train", [*small.pairs["train"], ("the house", "das geht's")])
    small.write_pairs("dev", [("the house", "das Haus geht's unter und geht's")])
    old = prepare_folder(resolve("custom", **small.options()).remaking(1), small.out)
    manifest = {**old.manifest, "format_version": 1}
    del manifest["settings"]["raw"], manifest["settings"]["rules"]
    for entry in manifest["sets"]:
        del entry["ceiling"]
    files.write_json(small.out / "manifest.json", manifest)
    capsys.readouterr()
    assert small(overwrite=True).fingerprint == old.fingerprint != small("new").fingerprint
    err = capsys.readouterr().err
    assert "is up to date, by the older rules" in err
    assert err.count("a perfect translation would score only") == 1
    shutil.rmtree(small.out / "work")
    (small.out / "data-bin" / "dict.de.txt").unlink()
    assert small().fingerprint == old.fingerprint
    assert small().decode("geht ' s") == "geht 's"
    assert small(overwrite=True, vocab_size=30).manifest["settings"]["rules"] == 2


def test_a_folder_made_with_a_bare_encoding_is_refused_only_when_its_text_is_read(small):
    small.write("train.de", [german for _, german in small.pairs["train"]], "cp1252")
    old = small(encoding="train.de=cp1252")
    old.manifest["settings"]["encoding"] = "cp1252"
    files.write_json(small.out / "manifest.json", old.manifest)
    assert small(encoding="cp1252").fingerprint == old.fingerprint
    (small.out / "data-bin" / "dict.de.txt").unlink()
    with pytest.raises(UsageError, match="say which file or language"):
        small(encoding="cp1252")
    with pytest.raises(PreparedOtherwiseError, match='with --encoding "cp1252", not "de=cp1252"'):
        small(encoding="de=cp1252")  # which garbles the sets
    assert small(encoding="train.de=cp1252").fingerprint == old.fingerprint


def test_a_repair_never_changes_the_dictionary(small, monkeypatch):
    small()
    shutil.rmtree(small.out / "work")
    (small.out / "raw" / "dev.de").unlink()
    before = content(small.out / "data-bin")
    monkeypatch.setattr(Words, "split", lambda self, line: line.split())
    with pytest.raises(UsageError, match=r"by other tools, .* pass --overwrite"):
        small()
    assert content(small.out / "data-bin") == before


@pytest.mark.slow
def test_neither_torch_nor_fairseq_is_imported(small):
    code = (
        "import sys; from fairseq_caps.cli import main; main(sys.argv[1:]);"
        "assert not {'torch', 'fairseq'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, *small.argv()], check=True, capture_output=True)
