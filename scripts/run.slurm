#!/bin/bash
#SBATCH --job-name=fairseq-caps
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#
# A recipe on several machines, which must all see the run folder and this Python environment.
# Activate the environment first. When the time runs out, submit the same line again.
#
#   sbatch scripts/run.slurm wmt14-en-de-big --data-dir DIR --out DIR
set -euo pipefail
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

srun --kill-on-bad-exit --cpus-per-task "$SLURM_CPUS_PER_TASK" \
  torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
  --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
  --no-python fairseq-caps run "$@"
