"""scripts/run.slurm, with stand-ins for Slurm's commands and for torchrun."""

import os
import re
import subprocess
from pathlib import Path

from torch.distributed.run import config_from_args, parse_args

SCRIPT = Path(__file__).parents[2] / "scripts/run.slurm"
STAND_INS = {
    "scontrol": 'if [ $2 = node ]; then echo "NodeName=$3 NodeAddr=127.0.0.7 NodeHostName=x";'
    " else printf 'a\\nb\\n'; fi",
    "srun": 'shift 3; SLURM_NODEID=1 exec "$@"',
    "torchrun": 'printf "%s\\n" "$@"',
}


def test_each_node_gets_its_rank_and_the_first_ones_address(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    job = {"JOB_NODELIST": "a,b", "NNODES": 2, "JOB_ID": 7, "CPUS_PER_TASK": 16, "GPUS_ON_NODE": 4}
    env = {f"SLURM_{name}": str(value) for name, value in job.items()}
    env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_NODEID": "0"}
    printed = subprocess.check_output(["bash", SCRIPT, "demo", "--out", "a b"], env=env, text=True)
    config, program, words = config_from_args(parse_args(printed.splitlines()))
    assert (program, words) == ("fairseq-caps", ["run", "demo", "--out", "a b"])
    assert (config.rdzv_backend, config.rdzv_endpoint) == ("static", "127.0.0.7:20007")
    assert (config.rdzv_configs["rank"], config.max_nodes, config.nproc_per_node) == (1, 2, 4)
    assert re.search(r"^#SBATCH --mem=\d+G$", SCRIPT.read_text(), re.MULTILINE)
