#!/usr/bin/env bash
# Build one peer's environment: peers.sh compiled|evaluators|mmyolo|mmyolo-gpu|ultralytics FOLDER
# mmyolo (GPL) and Ultralytics (AGPL) stay in these folders; the package never imports them.
set -euo pipefail
name=${1:?name a peer} folder=${2:?name a folder}
make_stack=$(dirname "$0")/../tools/make_stack.sh
python=$folder/bin/python

install() { "$python" -m pip install --quiet --disable-pip-version-check "$@"; }

mmyolo_over() {
    local packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$1" -m venv --without-pip "$folder"
    # A plain path would skip that folder's own .pth files, one of which gives mmengine distutils on Python 3.12.
    echo "import site; site.addsitedir(r'$("$1" -c "$packages")')" >"$("$python" -c "$packages")/below.pth"
    install --no-deps mmyolo==0.6.0 prettytable wcwidth
}

case $name in
compiled)
    bash "$make_stack" "$name" "$folder"
    ;;
evaluators)
    "${PYTHON:-python3}" -m venv "$folder"
    install numpy pycocotools faster-coco-eval hotcoco
    ;;
mmyolo)
    # It needs compiled mmcv, so it is laid over that stack.
    compiled=$(dirname "$folder")/compiled
    [[ -x $compiled/bin/python ]] || bash "$make_stack" compiled "$compiled"
    mmyolo_over "$compiled/bin/python"
    ;;
mmyolo-gpu)
    # That stack has no CUDA. Ours has, and its stand-in for mmcv's operators is enough, since training calls none.
    mmyolo_over "${OURS:?name the interpreter of our own environment}"
    ;;
ultralytics)
    "${PYTHON:-python3}" -m venv "$folder"
    install torch==2.14.1 torchvision==0.29.1 ultralytics sahi onnx onnxruntime
    # opencv-python needs libGL, which servers lack.
    opencv=$("$python" -c "from importlib.metadata import version; print(version('opencv-python'))")
    install --force-reinstall --no-deps "opencv-python-headless==$opencv"
    ;;
*)
    echo "Unknown peer $name; choose compiled, evaluators, mmyolo, mmyolo-gpu or ultralytics." >&2
    exit 2
    ;;
esac
