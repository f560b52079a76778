#!/bin/bash
#SBATCH --job-name=fairseq-caps
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#
# A recipe on several machines, which must all see the run folder and this Python environment.
# Activate the environment first. When the time runs out, submit the same line again.
#
#   sbatch scripts/run.slurm wmt14-en-de-big --data-dir DIR --out DIR
set -euo pipefail
# Slurm's name for a node need not resolve, so meet at the address by which Slurm reaches it.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
address=$(scontrol show node "$first_node" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')

# With a fixed rank for each node, torchrun need not guess from host names which one is first.
srun --kill-on-bad-exit --cpus-per-task "$SLURM_CPUS_PER_TASK" \
  sh -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
  --nnodes "$SLURM_NNODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-gpu}" \
  --master-addr "${address:-$first_node}" --master-port "$((20000 + SLURM_JOB_ID % 10000))" \
  --no-python fairseq-caps run "$@"
