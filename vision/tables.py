"""The results of `eval` and `predict`, for the terminal and as JSON."""

import dataclasses
import json
from collections.abc import Iterator, Sequence

from fairseq_caps.display.tables import Table, terminal
from fairseq_caps.vision.evaluation import ClassResult, Result
from fairseq_caps.vision.prediction import Prediction

WIDEST_MATRIX = 20  # classes
_ERROR_COLUMNS = "images", "errors", "error", "95% interval"


def as_json(results: Sequence[Result | Prediction]) -> str:
    records = [dataclasses.asdict(result) for result in results]
    for record in records:
        record.pop("is_wrong", None)  # ten million flags, for the paper's MultiMNIST
    return json.dumps({"format_version": 1, "results": records}, indent=2)


def errors(results: Sequence[Result]) -> str:
    rows = [
        (row.model, "" if row.step is None else f"{row.step:,}", row.set, *_error_cells(row))
        for row in results
    ]
    return terminal(Table("", ("model", "step", "set", *_ERROR_COLUMNS), rows), left_aligned=3)


def by_class(result: Result) -> Iterator[str]:
    """Yield the errors of each class, and then the confusion matrix if the result has one."""
    names = [found.name for found in result.classes]
    header = ["class", *_ERROR_COLUMNS]
    rows = [[found.name, *_error_cells(found)] for found in result.classes]
    if result.confusion:
        header.append("most often read as")
        for truth, counts in enumerate(result.confusion):
            mistakes = dict(zip(names, counts, strict=True))
            del mistakes[names[truth]]
            worst = max(mistakes, key=mistakes.__getitem__)
            rows[truth].append(f"{worst} ({mistakes[worst]:,})" if mistakes[worst] else "")
    yield terminal(Table(f"{result.model} on {result.set}", header, rows))
    if result.confusion and len(names) > WIDEST_MATRIX:
        yield "The confusion matrix is too wide to print; --format json and figures give it."
    elif result.confusion:
        rows = [
            [name, *(f"{count:,}" for count in counts)]
            for name, counts in zip(names, result.confusion, strict=True)
        ]
        yield terminal(Table("", ("true class, read as", *names), rows))


def predictions(results: Sequence[Prediction]) -> str:
    rows = []
    for result in results:
        scores = " ".join(f"{result.scores[name]:.3f}" for name in result.classes)
        rows.append((result.image, " ".join(result.classes), scores))
    return terminal(Table("", ("image", "class", "score"), rows), left_aligned=2)


def _error_cells(result: Result | ClassResult) -> tuple[str, ...]:
    if result.interval is None:
        return "0", "0", "", ""
    interval = "{:.2f} to {:.2f}".format(*result.interval)
    return f"{result.images:,}", f"{result.errors:,}", f"{result.error_percent:.2f}%", interval
