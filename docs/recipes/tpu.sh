#!/usr/bin/env bash
# Runs tare on a Cloud TPU slice, from a checkout on your own machine. docs/pods.md has an example.
#
#   tpu.sh fill MODEL DATA_DIR [FLAG...]   converts MODEL, and puts it and the data in the bucket
#   tpu.sh create                          creates the slice from spot capacity
#   tpu.sh install                         installs Python and the committed tare on every worker
#   tpu.sh run FLAG...                     runs `tare run FLAG...` until it ends, despite pre-emption
#   tpu.sh delete                          deletes the slice, which costs money until then
set -euo pipefail

: "${ZONE:?Set ZONE, such as us-west4-a}" "${BUCKET:?Set BUCKET, such as gs://my-bucket}"
: "${SLICE:=tare}" "${ACCELERATOR:=v5litepod-64}" "${RUNTIME:=v2-alpha-tpuv5-lite}"
: "${MOST_RESTARTS:=20}" "${PAUSE_SECONDS:=60}"
checkout=$(cd "$(dirname "$0")/../.." && pwd)
commit=$(git -C "$checkout" rev-parse HEAD)

tpu() { gcloud compute tpus tpu-vm "$1" "${@:2}" --zone="$ZONE"; }
on_workers() { tpu ssh "$SLICE" --worker=all --command="$1"; }
# A slice that is gone is not listed. Any other failure of gcloud stops the script.
state() { tpu list --filter="name ~ /$SLICE\$" --format='value(state)'; }

fill() {
  local model=$1 data=$2
  tare convert "$model" "${@:3}" --out "$BUCKET/models/$(basename "$model")"
  gcloud storage rsync --recursive "$data" "$BUCKET/data"
}

create() { tpu create "$SLICE" --accelerator-type="$ACCELERATOR" --version="$RUNTIME" --spot; }
delete() { tpu delete "$SLICE" --quiet; }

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

run() {
  local command="tare/.venv/bin/tare run --detect-cluster $(printf '%q ' "$@")" now
  for _ in $(seq 0 "$MOST_RESTARTS"); do
    now=$(state)
    if [ "$now" != READY ]; then
      [ -z "$now" ] || delete
      create || { sleep "$PAUSE_SECONDS"; continue; }
    fi
    # The run folder is in the bucket, so the same command resumes it.
    install && on_workers "JAX_COMPILATION_CACHE_DIR=$BUCKET/compiled $command" && return
    sleep "$PAUSE_SECONDS" # the slice's state takes a while to show a pre-emption
    now=$(state)
    [ "$now" != READY ] || { echo "It failed, and the slice was not pre-empted." >&2; return 1; }
  done
  echo "Stopped after $MOST_RESTARTS restarts. Repeat the command to go on." >&2
  return 1
}

case ${1:-} in
  fill | create | install | run | delete) "$@" ;;
  *) sed -n '2,8s/^# \?//p' "$0" >&2; exit 2 ;;
esac
