"""Taking finished trainings from another run, where training them again would repeat them."""

import shutil
from collections.abc import Iterable, Sequence

from fairseq_caps import files
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import changes, data
from fairseq_caps.experiment.folder import Run, Training, read_json


def take(run: Run, other: Run, wanted: Iterable[Training], set_names: Sequence[str]) -> None:
    """Copy each training of `wanted` that `other` has, with its translations of these sets."""
    if other.fingerprint != run.fingerprint:
        raise UsageError(f"--reuse {other.root}: it was run on other data")
    offered = [one for one in (*other.trainings, *other.starts) if one.trained]
    offered = [one for one in offered if one.model.is_file()]
    matched = False
    for training in wanted:
        twin = next((one for one in offered if changes.alike(run, training, other, one)), None)
        matched = matched or twin is not None
        if twin and not training.started:
            same_search = changes.decode_alike(run, other) and not training.is_start
            _copy(twin, training, set_names if same_search else ())
            summary = read_json(twin.summary)
            seen = summary.get("tested_before") or _is_no_longer_blind(run, training, other, twin)
            summary |= {"checkpoints_kept": False, "reused": True, "tested_before": seen}
            files.write_json(training.summary, summary)
            say(f"{training}: taken from {twin.folder}")
    if not matched:
        say(f"note: no finished training in {other.root} has the flags and seed of one here")


def _copy(twin: Training, training: Training, set_names: Sequence[str]) -> None:
    shutil.rmtree(training.folder, ignore_errors=True)  # at most the log of a failed start
    data.link(twin.model, training.model)
    paths = [twin.log, twin.launch]
    for name in filter(twin.has, set_names):
        paths += [twin.output(name, suffix) for suffix in ("log", "json", "txt")]
    for path in filter(lambda path: path.exists(), paths):
        target = training.folder / path.relative_to(twin.folder)
        target.parent.mkdir(exist_ok=True)
        with files.atomic(target) as partial:
            shutil.copyfile(path, partial)


def _is_no_longer_blind(run: Run, training: Training, other: Run, twin: Training) -> bool:
    """Whether test scores of `twin` could have guided a scan's candidates, or the endpoint."""
    if training.is_start or not set(twin.translated_sets()) - {other.valid}:
        return False
    ours, theirs = run.setup.recipe, other.setup.recipe
    is_candidate = ours.scan and training.system != ours.baseline
    return is_candidate or changes.scoring(ours) != changes.scoring(theirs)
