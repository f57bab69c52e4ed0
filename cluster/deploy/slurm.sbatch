#!/usr/bin/env bash
# One job on a Ray cluster with the lifetime of a Slurm allocation. With the environment activated:
#   sbatch --nodes=4 cluster/deploy/slurm.sbatch stabilize --input /shared/clips --output /shared/steady
# A job that is requeued, or resubmitted after its time limit, processes only the remaining items.
#SBATCH --job-name=steadytrack
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=12:00:00
#SBATCH --requeue
# Ray's ports are fixed, so two of its nodes cannot share a machine.
#SBATCH --exclusive
set -euo pipefail

# For this allocation only. srun passes it in the environment, so it is in no file and on no command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_ADDRESS=$SLURMD_NODENAME:6379

# Slurm terminates these steps when the script exits. Ray detects each step's GPUs.
step=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
node=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")

wait_for() {
  local deadline_s=$((SECONDS + 300))
  until "${@:2}" &>/dev/null; do
    if ((SECONDS > deadline_s)); then
      echo "error: $1 did not start" >&2
      exit 2
    fi
    sleep 2
  done
}

all_joined() {
  python -c 'import sys, ray; ray.init(); sys.exit(sum(n["Alive"] for n in ray.nodes()) < int(sys.argv[1]))' \
    "$SLURM_JOB_NUM_NODES"
}

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
  "${node[@]}" --head --port=6379 --include-dashboard=false &
wait_for "Ray's head" ray health-check --address="$RAY_ADDRESS"
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
    "${node[@]}" --address="$RAY_ADDRESS" &
fi
wait_for "some of Ray's nodes" all_joined

steadytrack "$@"
