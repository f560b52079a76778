"""Getting the prepared corpus into the run folder, and keeping it the same."""

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.folder import PreparedOtherwiseError
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store.run import DATA, Run
from fairseq_caps.experiment.store.source import Source


def prepare_or_check(run: Run, source: Source, *, is_reused: bool = False) -> Prepared:
    """Prepare the data, unless models were trained on it: then only check that it is the same."""
    out = run.root / DATA
    if run.fingerprint is None or not any((out / "data-bin").glob("train.*.bin")):
        try:
            rules = run.text_rules if run.fingerprint or is_reused else None
            source.write_to(out, rules, overwrite=run.fingerprint is None)
            change = None
        except PreparedOtherwiseError as error:
            change = error.change
    else:
        change = source.change_since(Prepared(out))
    if change:
        raise UsageError(f"the data of this run was prepared {change}; give another --out")
    data = run.open_data()
    tests = [one.name for one in data.tests]
    run.config.check_data(data.valid.name, tests, joint=data.joint, lowercase=data.lowercase)
    return data
