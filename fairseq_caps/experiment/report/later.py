"""The decodings that were made afterwards, tested as the endpoint is."""

import shlex
from collections.abc import Iterator

from fairseq_caps.corpora import Prepared
from fairseq_caps.experiment.report import caveats, comparing, verdict
from fairseq_caps.experiment.report.results import DataSummary, LaterDecoding
from fairseq_caps.experiment.spec import privacy
from fairseq_caps.experiment.store import extra_evaluation, scores
from fairseq_caps.experiment.store.run import Run


def gather(
    run: Run, data: Prepared, summary: DataSummary, due: list[str]
) -> Iterator[LaterDecoding]:
    """`due` names the systems that may translate a test set."""
    for later in extra_evaluation.find_all(run):
        sets = later.sets(data)
        names = [one.name for one in sets]
        done = later.run.scored_on(*names)
        if not (groups := {system: group for system, group in done.items() if system in due}):
            continue
        by_set = {one.name: scores.score_set(later.run, data, one, groups) for one in sets}
        is_endpoint = set(names) == set(run.recipe.score.endpoint)
        has_baseline = next(iter(run.by_system())) in groups
        comparisons = [
            comparing.of_sets(run, "afterwards", chosen, groups, has_baseline)
            for chosen in ([by_set] if is_endpoint else [{name: by_set[name]} for name in names])
        ]
        trainings = [one for one in later.run.trainings if one.system in due]
        lacking = [str(one) for one in trainings if not one.is_scored(*names)]
        decoded = [one for group in groups.values() for one in group]
        warnings = [
            *[f"It lacks {', '.join(lacking)}; the same command adds them."] * bool(lacking),
            *caveats.of_pieces(
                {name: t.decoding(name).in_pieces for name in names} for t in decoded
            ),
            *caveats.of_cut({name: t.decoding(name).cut for name in names} for t in decoded),
            *map(privacy.without_folders, later.record.warnings),
            *verdict.overlap(summary, names),
            *(notice.finding for one in comparisons for notice in one.scores.warnings),
        ]
        yield LaterDecoding(
            name=later.name,
            flags=privacy.without_folders(shlex.join(later.record.flags)),
            comparisons=comparisons,
            warnings=list(dict.fromkeys(warnings)),
        )
