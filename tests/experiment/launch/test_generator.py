"""All of a model's decoding in one process."""

import shutil

import pytest

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import process

pytestmark = pytest.mark.slow


@pytest.fixture
def children(finished, monkeypatch):
    """Every process that is started, for a run whose EM model has yet to translate."""
    shutil.rmtree(finished.training("em") / "translations")
    started, start = [], process._start
    monkeypatch.setattr(process, "_start", lambda *a: started.append(start(*a)) or started[-1])
    return started


def test_it_gives_what_separate_commands_gave(finished, original, children):
    main(finished.argv())
    (child,) = children
    assert child.poll() is not None
    for name in ("dev.txt", "news.txt", "talks.txt", "dev.loss.json", "news.loss.json"):
        ours, theirs = (one.training("em") / "translations" / name for one in (finished, original))
        assert ours.read_text("utf-8") == theirs.read_text("utf-8")
    assert (finished.training("em") / "translations/talks.log").read_text().count("\nD-") == 61


def test_a_failure_names_its_set_cause_and_log(finished, children):
    (finished.training("em") / "model.pt").write_bytes(b"PK")
    with pytest.raises(UsageError, match=r"translating dev with em .* cut short .*/dev\.log"):
        main(finished.argv())
    assert children[0].returncode == 1
