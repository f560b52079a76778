"""The answer in plain sentences. It rests on the recipe's endpoint, and on nothing else."""

from collections.abc import Sequence
from typing import Any

from fairseq_caps.scoring.significance import ALPHA


def listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def set_label(sets: Sequence[str]) -> str:
    return sets[0] if len(sets) == 1 else f"the mean of {listed(sets)}"


def find(results: dict[str, Any], kind: str) -> dict[str, Any] | None:
    return next((one for one in results["comparisons"] if one["kind"] == kind), None)


def headline(results: dict[str, Any]) -> str:
    done = results["planned"] - len(results["unfinished"])
    progress = f"{done} of {results['planned']} trainings finished"
    endpoint = find(results, "endpoint")
    if endpoint is None or (results["unfinished"] and not endpoint["against"]):
        return f"No verdict yet, with {progress}."
    where = set_label(endpoint["sets"])
    if not endpoint["against"]:
        only = endpoint["systems"][0]
        return f"{only['name']} scores {only['bleu']:.2f} BLEU on {where}; no other system was run."
    sentence = _judge(endpoint)
    if results["unfinished"]:
        return f"Provisional, with {progress}: {sentence}"
    return sentence[0].upper() + sentence[1:]


def details(results: dict[str, Any]) -> list[str]:
    """The figures behind the headline, and what the control and a scan add to it."""
    found = []
    if results["scan"] and (winner := results["scan"]["winner"]):
        found.append(
            f"{winner} was chosen among {len(results['systems']) - 1} candidates, by BLEU on the "
            f"validation set, {results['valid_set']}."
        )
    endpoint = find(results, "endpoint")
    if endpoint and endpoint["against"]:
        corrected = " after Holm's correction" * (len(endpoint["systems"]) > 2)
        for row in endpoint["systems"][1:]:
            low, high = row["ci"]
            p = "p < 0.001" if row["p_holm"] < 0.001 else f"p = {row['p_holm']:.3f}"
            found.append(
                f"{row['name']}: {row['delta']:+.2f} BLEU against {endpoint['against']}, 95% "
                f"interval {low:+.2f} to {high:+.2f}, {p}{corrected}."
            )
        if any(row["p_holm"] > ALPHA for row in endpoint["systems"][1:]):
            found.append("Not detected does not mean absent: the interval says what is ruled out.")
    if control := find(results, "control"):
        found.append(f"Against the control, which has no agreement: {_judge(control)}")
    return found


def _judge(comparison: dict[str, Any]) -> str:
    base, where, rows = comparison["against"], set_label(comparison["sets"]), comparison["systems"]
    differing = [row for row in rows[1:] if row["p_holm"] <= ALPHA]
    level = [row["name"] for row in rows[1:] if row["p_holm"] > ALPHA]
    clauses = [
        f"{row['name']} scores {abs(row['delta']):.2f} BLEU "
        f"{'higher' if row['delta'] > 0 else 'lower'} than {base}"
        for row in differing
    ]
    if differing:
        sentence = f"on {where}, {listed(clauses)}"
        if level:
            sentence += f"; there is no detectable difference for {listed(level)}"
    else:
        sentence = f"no detectable difference between {base} and {' or '.join(level)} on {where}"
    if any(not row["seed_variance"] for row in differing):
        return f"{sentence}, but with one seed on a side that may be the luck of the seed."
    if any(not row["seed_variance"] for row in rows[1:]):
        return f"{sentence}, from one seed on a side, so seed variance is not counted."
    return f"{sentence}."
