#!/usr/bin/env bash
# Install the last commit as a user would, in a new environment outside the checkout, and run the demo:
# test_install.sh wheel|git. PYTHON chooses the interpreter. Each fix that doctor prints is run as printed.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
bash "$root/tools/make_stack.sh" torch env
pip() { env/bin/python -m pip --quiet --disable-pip-version-check "$@"; }

source=git+file://localhost$root
if [[ ${1:?choose wheel or git} == wheel ]]; then
    pip wheel --no-deps "$source"
    source=file://$(echo "$work"/*.whl)
fi

pip install "mmdet-rs @ $source"
if env/bin/mmdet-rs demo 2>refusal.txt || [[ $(wc -l <refusal.txt) != 1 ]] || ! grep mmdet== refusal.txt; then
    cat refusal.txt && echo "With no stack, demo should print one line with the command that adds it." >&2 && exit 1
fi

pip install "mmdet-rs[openmmlab] @ $source"
env/bin/mmdet-rs doctor | tee doctor.txt || sed -n 's/^problem: .*; run: //p' doctor.txt | bash -ex
env/bin/mmdet-rs demo
