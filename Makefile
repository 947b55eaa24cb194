# Both targets build .venv on the Default stack. PYTHON=python3.12 chooses its interpreter.
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.openmmlab
	$(BIN)/mmdet-rs demo

test: .venv/.dev
	$(BIN)/python -m pytest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The stamp is named for the extra that is installed.
.venv/.%: pyproject.toml tools/make_stack.sh
	bash tools/make_stack.sh default .venv $*
	touch $@
