"""The program of `process.Generator`: one `fairseq-generate` command after another.

Importing fairseq and starting CUDA take longer than a small model needs for a test set.
"""

import os
import sys
from multiprocessing.connection import Connection
from typing import Any


def serve(connection: Connection) -> None:
    """Run each command that arrives, with its output in its log. An error ends the process."""
    from fairseq.tasks import FairseqTask
    from fairseq_cli import generate

    from fairseq_caps.models.repairs.patching import around

    around(FairseqTask, "inference_step")(_with_results_on_cpu)
    while True:
        sys.argv, log = connection.recv()
        with open(log, "ab") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        generate.cli_main()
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
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]  # its neighbours are no top-level modules
    serve(Connection(int(sys.argv[1])))
