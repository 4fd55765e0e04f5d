#!/usr/bin/env bash
# Runs tare on a Cloud TPU slice, from a checkout on your own machine. docs/pods.md has an example.
#
#   tpu.sh fill MODEL DATA_DIR [FLAG...]   converts MODEL, and puts it and the data in the bucket
#   tpu.sh create                          creates a slice from spot capacity, for several runs
#   tpu.sh install                         installs Python and the committed tare on every worker
#   tpu.sh run FLAG...                     runs `tare check`, then `tare run FLAG...` to its end
#   tpu.sh delete                          deletes the slice, which costs money until then
#
# `run` creates a slice if there is none or it is pre-empted, and deletes that one however it ends.
set -euo pipefail

: "${ZONE:?Set ZONE, such as us-west4-a}" "${BUCKET:?Set BUCKET, such as gs://my-bucket}"
: "${SLICE:=tare}" "${ACCELERATOR:=v5litepod-64}" "${RUNTIME:=v2-alpha-tpuv5-lite}"
: "${MOST_RESTARTS:=20}" "${PAUSE_SECONDS:=60}"
checkout=$(cd "$(dirname "$0")/../.." && pwd)
commit=$(git -C "$checkout" rev-parse HEAD)

tpu() { gcloud compute tpus tpu-vm "$1" "${@:2}" --zone="$ZONE"; }
ssh_all() { tpu ssh "$SLICE" --worker=all --command="$1" --ssh-flag=-oServerAliveInterval=30; }
# A slice that is gone is not listed.
state() { tpu list --filter="name ~ /$SLICE\$" --format='value(state)'; }
is_lost() { [ "$(state || echo READY)" != READY ]; }
remind() { echo "The slice $SLICE in $ZONE costs money until you run: $0 delete" >&2; }

# This runs on a worker, and again whenever SSH drops. The job has its own session, so it outlives
# the connection, and a repeat waits at the lock and then finds that the job has a status.
start_and_follow() {
  local job=tare-jobs/$1
  mkdir -p tare-jobs && touch "$job.log"
  setsid flock tare-jobs/lock bash -c \
    '[ -s "$0.status" ] || { bash -c "$1" >> "$0.log" 2>&1; echo $? > "$0.status"; }' \
    "$job" "$2" < /dev/null > /dev/null 2>&1 &
  tail --follow --lines=+1 --sleep-interval=0.2 --pid=$! "$job.log"
}

# Runs a command once on every worker, and returns the highest exit status.
on_workers() {
  local name=$$-$RANDOM$RANDOM statuses
  for _ in $(seq 0 "$MOST_RESTARTS"); do
    ssh_all "$(declare -f start_and_follow); start_and_follow $name $(printf %q "$1")" || true
    if statuses=$(ssh_all "cat tare-jobs/$name.status") && [ -n "$statuses" ]; then
      return "$(echo "$statuses" | tr -d '\r' | sort -n | tail -n1)"
    fi
    sleep "$PAUSE_SECONDS"
    if is_lost; then return 1; fi
    echo "The connection dropped. Reconnecting." >&2
  done
  echo "The workers cannot be reached." >&2
  return 1
}

fill() {
  local model=$1 data=$2
  tare convert "$model" "${@:3}" --out "$BUCKET/models/$(basename "$model")"
  gcloud storage rsync --recursive "$data" "$BUCKET/data"
}

create() { tpu create "$SLICE" --accelerator-type="$ACCELERATOR" --version="$RUNTIME" --spot; }
delete() {
  local now
  now=$(state) && [ -z "$now" ] || tpu delete "$SLICE" --quiet
}

# Workers that already have this commit are left alone. The image's Python is too old for tare.
install() {
  local archive=$BUCKET/tare-$commit.tar.gz
  git -C "$checkout" archive --format=tar.gz "$commit" | gcloud storage cp - "$archive" || return
  on_workers "set -eo pipefail; [ ! -e tare/$commit ] || exit 0
    rm -rf tare; mkdir tare; cd tare
    gcloud storage cat $archive | tar xz
    python3 -m pip install --quiet --user uv
    python3 -m uv venv --python 3.12
    python3 -m uv pip install --python .venv '.[tpu,gcs]'
    touch $commit"
}

clean_up() {
  local status=$?
  trap '' INT HUP TERM PIPE
  set +e
  if [ -z "$is_ours" ]; then
    echo "This command did not create the slice, so it stays, and so does any unfinished job." >&2
    remind
  elif delete; then
    echo "The slice $SLICE is deleted." >&2
  else
    echo "Error: the slice could not be deleted." >&2
    remind
    status=$((status ? status : 1))
  fi
  exit "$status"
}

run() {
  local tare="JAX_COMPILATION_CACHE_DIR=$BUCKET/compiled tare/.venv/bin/tare" mesh= now status
  if [[ ! " $*" =~ \ --out[=\ ]gs:// ]]; then
    echo "Error: give --out $BUCKET/FOLDER, since the workers' disks go with the slice." >&2
    exit 2
  fi
  if [[ " $*" =~ \ --mesh[=\ ]([^ ]+) ]]; then mesh=$(printf ' --mesh %q' "${BASH_REMATCH[1]}"); fi
  is_ours=
  trap clean_up EXIT
  trap 'exit 130' INT
  for _ in $(seq 0 "$MOST_RESTARTS"); do
    now=$(state)
    if [ "$now" != READY ]; then
      delete
      is_ours=yes
      create || { sleep "$PAUSE_SECONDS"; continue; }
    fi
    # The run folder is in the bucket, so the same command resumes it.
    install && on_workers "$tare check --detect-cluster$mesh" &&
      on_workers "$tare run --detect-cluster $(printf '%q ' "$@")" && return
    status=$?
    sleep "$PAUSE_SECONDS" # the slice's state takes a while to show a pre-emption
    is_lost || { echo "It failed, and the slice was not pre-empted." >&2; return "$status"; }
  done
  echo "Stopped after $MOST_RESTARTS restarts. Repeat the command to go on." >&2
  return 1
}

case ${1:-} in
  create) trap remind EXIT; create ;;
  fill | install | run | delete) "$@" ;;
  *) sed -n '2,10s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
