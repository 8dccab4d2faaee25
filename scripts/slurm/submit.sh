#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: submit.sh [--array LIST] [--overwrite] CONFIG.toml SHARDS [SBATCH_OPTION...]

Submits a study to SLURM as three jobs, and prints their IDs:
  prepare  the steps before fit, and the work that all shards share
  fit      an array of SHARDS jobs
  call     call, and the steps after it
Submit again to resume. Logs go to ./hbiqtl-logs. $HBIQTL names the program, if it is not on PATH.

  --array LIST  only these shards, as in 3,7-9; or all, ten at a time, as in 1-40%10
  --overwrite   replace a scan of other inputs or settings

Example:
    scripts/slurm/submit.sh study.toml 20 --account=lab --cpus-per-task=16 --mem=32G
END
}

array= overwrite=
while [[ ${1:-} == -* ]]; do
    case $1 in
        --array=*) array=${1#*=} ;;
        --array) array=${2:?needs a list of shards} && shift ;;
        --overwrite) overwrite=--overwrite ;;
        -h | --help) usage && exit ;;
        *) usage >&2 && exit 2 ;;
    esac
    shift
done
if [[ $# -lt 2 || ! $2 =~ ^[1-9][0-9]*$ ]]; then
    usage >&2
    exit 2
fi
config=$1 shards=$2
shift 2
[[ $config == /* ]] || config=$PWD/$config

memory=${SBATCH_MEM_PER_NODE:-}${SBATCH_MEM_PER_CPU:-}${SBATCH_MEM_PER_GPU:-}
for option in "$@"; do
    case $option in --mem | --mem=* | --mem-per-*) memory=$option ;; esac
done
[[ $memory ]] || set -- --mem=16G "$@"

hbiqtl=$(command -v "${HBIQTL:-hbiqtl}") || {
    echo "hbiqtl is not on PATH. Activate its environment, or set HBIQTL." >&2
    exit 1
}
[[ $hbiqtl == /* ]] || hbiqtl=$PWD/$hbiqtl
run=("$hbiqtl" run "$config" $overwrite)

# A mistake in the file shows now, not after the wait in the queue.
"${run[@]}" --dry-run --only fit --only call >/dev/null
"${run[@]}" --dry-run >&2

mkdir -p hbiqtl-logs
job=$(dirname "${BASH_SOURCE[0]}")/job.sh
submit() {
    local name=$1 id
    shift
    id=$(sbatch --parsable --kill-on-invalid-dep=yes --job-name="hbiqtl-$name" "$@") || return
    echo "${id%%;*}"
}

prepare=$(submit prepare --output=hbiqtl-logs/prepare-%j.log "$@" \
    "$job" "" "${run[@]}" --last prepare)
echo "prepare $prepare"
fit=$(submit fit --output=hbiqtl-logs/fit-%A-%a.log "$@" \
    --array="${array:-1-$shards}" --dependency="afterok:$prepare" \
    "$job" "$shards" "${run[@]}" --only fit)
echo "fit $fit"
# It runs even if shards fail, because it then lists them.
call=$(submit call --output=hbiqtl-logs/call-%j.log "$@" \
    --dependency="afterok:$prepare,afterany:$fit" \
    "$job" "" "${run[@]}" --first call)
echo "call $call"
