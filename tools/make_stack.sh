#!/usr/bin/env bash
# Build an environment with one OpenMMLab stack and this checkout: make_stack.sh default|compiled|onedl FOLDER [EXTRA]
# The stack "torch" is an environment with only torch's CPU build.
# PYTHON chooses the interpreter (but for compiled), and TORCH_INDEX the source of torch's CPU build.
set -euo pipefail
stack=${1:?name a stack: default, compiled or onedl} folder=$(mkdir -p "${2:?name a folder}" && cd "$2" && pwd)
extra=${3:-test} root=$(cd "$(dirname "$0")/.." && pwd)
python=$folder/bin/python

install() { "$python" -m pip install --quiet --disable-pip-version-check "$@"; }
version() { "$python" -c "from importlib.metadata import version; print(version('$1'))" 2>/dev/null; }

make_venv() {
    "${PYTHON:=python3}" -c 'import sys; sys.version_info >= (3, 10) or sys.exit("needs Python 3.10+; set PYTHON")'
    "$python" -m pip --version >/dev/null 2>&1 || "$PYTHON" -m venv "$folder"
}

# On Linux, PyPI's torch brings gigabytes of CUDA. Take the CPU build: from pip's find-links, or else from PyTorch.
install_cpu_torch() {
    if [[ $(uname) == Linux ]] && ! version torch >/dev/null && ! nvidia-smi -L >/dev/null 2>&1; then
        install --no-deps --no-index torch==2.13.0+cpu 2>/dev/null ||
            install --no-deps --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" torch==2.13.0+cpu
    fi
}

# mmcv and mmengine ask for opencv-python, which needs libGL. It stays listed, so that pip never puts it back.
use_headless_opencv() { install --force-reinstall --no-deps "opencv-python-headless==$(version opencv-python)"; }

stack_versions() { "$python" -m pip list --format freeze | grep -iE '^(torch|numpy|opencv|(onedl.)?mm(cv|det|engine))' | grep -v '^mmdet.rs'; }

# Install over a stack that is already there, and check that a plain install leaves it as it was.
install_over_stack() {
    stack_versions >"$folder/stack.txt"
    install --editable "$root"
    stack_versions | diff "$folder/stack.txt" -
    install --constraint "$folder/stack.txt" --editable "${root}[$extra]" onedl-mmrotate
}

echo "Building the $stack stack in $folder; the first time, this takes some minutes." >&2
case $stack in
torch)
    make_venv
    install_cpu_torch
    install torch
    ;;
default)
    make_venv
    install_cpu_torch
    # Naming the torch that is there keeps timm's torchvision from replacing it.
    install --prefer-binary --editable "${root}[openmmlab,$extra]" "torch$(version torch | sed 's/^/==/')"
    use_headless_opencv
    ;;
compiled)
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { echo "The compiled stack comes from conda-forge; install micromamba first." >&2 && exit 1; }
    if [[ ! -x $python ]]; then
        rmdir "$folder"
        "$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
            python=3.10 'mmcv=2.1.0=cpu*' mmdet=3.3.0 mmengine torchvision 'setuptools<80' pip
    fi
    install_over_stack
    ;;
onedl)
    # onedl-mmcv compiles its operators, for about 8 minutes on 2 cores. They do not compile against torch 2.14.
    make_venv
    install torch==2.9.1 torchvision==0.24.1 'setuptools>=77,<80' ninja psutil wheel onedl-mmengine
    PATH=$folder/bin:$PATH install --no-build-isolation onedl-mmcv onedl-mmdetection
    install_over_stack
    use_headless_opencv
    ;;
*)
    echo "Unknown stack $stack; choose default, compiled or onedl." >&2
    exit 2
    ;;
esac
