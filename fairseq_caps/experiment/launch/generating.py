"""The program of `process.Generator`: one `fairseq-generate` command after another.

Importing fairseq and starting CUDA take longer than a small model needs for a test set.
"""

import gc
import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def serve(connection: Connection) -> None:
    """Run each command that arrives, with its output in its log. An error ends the process."""
    from fairseq.tasks import FairseqTask
    from fairseq_cli import generate

    from fairseq_caps.models.patches.patching import around

    around(FairseqTask, "inference_step")(_with_results_on_cpu)
    while True:
        sys.argv, log = connection.recv()
        with open(log, "ab") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        generate.cli_main()
        gc.collect()  # or the next command's data loader, a fork, could free CUDA's memory
        connection.send(None)


def _with_results_on_cpu(
    original: Any, task: Any, generator: Any, models: Any, sample: Any, **kwargs: Any
) -> Any:
    """fairseq prints token by token, and on a shared GPU would wait for its turn at each."""
    import torch
    from fairseq.utils import apply_to_sample

    results = original(task, generator, models, sample, **kwargs)
    if sample["id"].is_cuda:
        moved = apply_to_sample(lambda part: part.to("cpu", non_blocking=True), [results, sample])
        torch.cuda.synchronize()
        results = moved[0]
        sample.update(moved[1])
    return results


if __name__ == "__main__":
    # The package must be this very copy, and this file's neighbours are no top-level modules.
    own = Path(__file__)
    sys.path = [place for place in sys.path if place != str(own.resolve().parent)]
    if str(own.parents[3]) not in sys.path:
        sys.path.insert(0, str(own.parents[3]))
    serve(Connection(int(sys.argv[1])))
