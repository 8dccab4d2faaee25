#!/bin/sh
# One job of the chain that submit.sh makes. Options given to submit.sh replace these.
# The default memory is in submit.sh, as sbatch refuses --mem beside --mem-per-cpu.
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
set -eu

shards=$1
shift
if [ -n "$shards" ]; then
    set -- "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards"
fi
exec "$@"
