import json
import random
import shutil

import pytest


@pytest.fixture
def staged(finished):
    """Gives the run other systems, whose outputs are the references with a share of words lost."""
    template = shutil.move(finished.training("em"), finished.root / "template")
    shutil.rmtree(finished.out / "systems")
    path = finished.out / "run.json"
    record = json.loads(path.read_text())

    def stage(losses, seeds=(1, 2, 3), flags=(), sizes=(), **recipe):
        flags = {n: f"--caps-routing {n}" * (n != "stock") for n in losses} | dict(flags)
        record["recipe"] |= {"systems": {n: {"flags": f} for n, f in flags.items()}, **recipe}
        record["trainings"] = [{"system": name, "seed": seed} for name in losses for seed in seeds]
        path.write_text(json.dumps(record))
        for name, seed in (one.values() for one in record["trainings"]):
            folder = shutil.copytree(template, finished.training(name, seed))
            launch, summary = (folder / "launch.json", folder / "training.json")
            launch.write_text(json.dumps(json.loads(launch.read_text()) | {"control": None}))
            size = {"parameters": 100_000 + dict(sizes).get(name, 0)}
            summary.write_text(json.dumps(json.loads(summary.read_text()) | size))
            for part in ("dev", "news", "talks"):
                rng = random.Random(f"{name}{seed}{part}")
                loss = losses[name][part] if isinstance(losses[name], dict) else losses[name]
                references = (finished.out / f"data/raw/{part}.de").read_text("utf-8").splitlines()
                kept = [[w if rng.random() > loss else "x" for w in r.split()] for r in references]
                text = "".join(" ".join(words) + "\n" for words in kept)
                (folder / f"translations/{part}.txt").write_text(text, "utf-8")
                (folder / f"translations/{part}.json").write_text('{"sentences_per_second": 9}')
        return finished

    return stage
