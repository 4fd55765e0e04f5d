#!/usr/bin/env bash
# Runs `tare check`, then `tare run FLAG...`, with a process for each GPU:  sbatch slurm.sbatch FLAG...
# Submit it from a checkout on shared storage, in whose .venv tare is installed with a cuda extra.
# A job that is pre-empted goes back into the queue, and the same command then resumes the run.
#SBATCH --job-name=tare
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export XLA_CLIENT_MEM_FRACTION=0.95 # JAX would take only 75% of each GPU
export TARE_CACHE_DIR=$PWD/.cache # so that a model is converted once for all the nodes
export JAX_COMPILATION_CACHE_DIR=$TARE_CACHE_DIR/compiled
mesh=
if [[ " $*" =~ \ --mesh[=\ ]([^ ]+) ]]; then mesh=${BASH_REMATCH[1]}; fi
srun --kill-on-bad-exit .venv/bin/tare check --detect-cluster ${mesh:+--mesh "$mesh"}
srun --kill-on-bad-exit .venv/bin/tare run --detect-cluster "$@"
