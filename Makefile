# Every target builds .venv on the Default stack. PYTHON=python3.12 chooses its interpreter.
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.openmmlab
	$(BIN)/mmdet-rs demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The stamp is named for the extra that is installed.
.venv/.%: pyproject.toml tools/make_stack.sh
	bash tools/make_stack.sh default .venv $*
	touch $@
