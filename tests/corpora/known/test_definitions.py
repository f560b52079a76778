"""How the corpora are found, and when."""

import subprocess
import sys

import pytest

from fairseq_caps.cli import main
from fairseq_caps.corpora import Prepared, known

NEW = """
from fairseq_caps.corpora.known import Definition
from fairseq_caps.corpora.reading.reader import corpus_of_files


def locate(job):
    train, *sets = (
        [job.data_dir / f"{name}.{lang}" for lang in job.settings.langs]
        for name in ("train", job.valid, *job.tests)
    )
    return corpus_of_files([train], dict(zip((job.valid, *job.tests), sets)), job)


DEFINITION = Definition(
    name="new",
    about="a new corpus",
    locate=locate,
    options={"data_dir": None, "vocab_size": 17},
    langs=("de", "en"),
    sets=("dev", "news"),
)
"""


@pytest.fixture
def new_corpus(small, monkeypatch):
    folder = small.write("modules/new.py", [NEW]).parent
    monkeypatch.setattr(known, "__path__", [*known.__path__, str(folder)])
    known.definitions.cache_clear()
    yield "new"
    known.definitions.cache_clear()
    sys.modules.pop(f"{known.__name__}.new", None)


def test_a_new_corpus_is_one_file(small, new_corpus, capsys):
    with pytest.raises(SystemExit):
        main(["prepare", "--help"])
    assert "a new corpus" in capsys.readouterr().out
    main(["prepare", new_corpus, f"--out={small.out}", f"--data-dir={small.folder}", "--moses"])
    prepared = Prepared(small.out)
    assert (prepared.source_lang, prepared.tests[0].name) == ("de", "news")
    assert prepared.manifest["subwords"] == {"bpe.codes": 17}


@pytest.mark.slow
def test_other_commands_do_not_import_the_corpora():
    code = (
        "import sys; sys.modules['fairseq_caps.corpora.known'] = None;"
        "from fairseq_caps.cli import main; main(['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "prepare" in done.stdout, done.stderr
