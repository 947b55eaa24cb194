"""mmdet's own ``tools/train.py``, with all its flags, started after this plugin is imported."""

from mmdet_rs.compat.tools import run_tool

if __name__ == "__main__":
    run_tool("train")
