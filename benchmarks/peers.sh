#!/usr/bin/env bash
# Build one peer's environment: peers.sh compiled|onedl|mmyolo|ultralytics FOLDER
# mmyolo (GPL) and Ultralytics (AGPL) stay in these folders; the package never imports them.
set -euo pipefail
name=$1 folder=$2
make_stack=$(dirname "$0")/../tools/make_stack.sh

case $name in
compiled | onedl)
    bash "$make_stack" "$name" "$folder"
    ;;
*)
    echo "unknown peer $name" >&2
    exit 2
    ;;
esac
