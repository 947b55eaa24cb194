#!/usr/bin/env bash
# Run the tests on each OpenMMLab stack: test_stacks.sh [default] [compiled] [onedl] [-- PYTEST ARGUMENTS]
# All three by default. A stack that is not yet in $STACKS (.stacks) is built there.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
export OPENCV_FOR_OPENMP_DYNAMIC_DISABLE=1 # As mmdet_rs does on import; pytest's plugins may load OpenCV first.
stacks=() failed=()
while (($#)) && [[ $1 != -- ]]; do stacks+=("$1") && shift; done
(($#)) && shift
((${#stacks[@]})) || stacks=(default compiled onedl)

for stack in "${stacks[@]}"; do
    folder=${STACKS:-.stacks}/$stack
    echo "== $stack"
    if [[ pyproject.toml -nt $folder.done ]]; then
        bash tools/make_stack.sh "$stack" "$folder" && touch "$folder.done"
    fi && OMP_NUM_THREADS=1 "$folder/bin/python" -m pytest --numprocesses auto "$@" || failed+=("$stack")
done
((${#failed[@]} == 0)) || { echo "Failed on: ${failed[*]}" >&2 && exit 1; }
