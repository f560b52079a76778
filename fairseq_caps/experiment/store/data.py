"""Getting the prepared corpus into the run folder, and keeping it the same."""

from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.recipe import Score
from fairseq_caps.experiment.store.run import DATA, Run
from fairseq_caps.experiment.store.source import Source
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.text.lines import read_lines


def prepare_or_check(run: Run, source: Source) -> Prepared:
    """Prepare the data, unless models were trained on it: then only check that it is the same."""
    out = run.root / DATA
    if run.fingerprint is None or not any((out / "data-bin").glob("train.*.bin")):
        source.write_to(out)
    elif change := source.change_since(Prepared(out)):
        raise UsageError(f"the data of this run was prepared {change}; give another --out")
    data = run.open_data()
    tests = [one.name for one in data.tests]
    run.setup.check_data(data.valid.name, tests, joint=data.joint, lowercase=data.lowercase)
    _check_tokenizer(run.recipe.score, data)
    return data


def _check_tokenizer(score: Score, data: Prepared) -> None:
    """Unsplit, even a perfect translation into Japanese or Thai has a BLEU of zero."""
    protocol = Protocol(score.protocol, score.lowercase, score.tokenize, data.target_lang)
    _, notices = protocol.for_references(read_lines(data.valid.references[0]), None)
    if any(notice.code == "tokenizer" for notice in notices):
        raise UsageError(
            "the references are written without spaces, and BLEU's tokeniser cannot split them; "
            'under [score], set protocol = "sacrebleu" and tokenize = "char"'
        )
