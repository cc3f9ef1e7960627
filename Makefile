BIN := .venv/bin

.PHONY: install demo test lint gpu-race

install:
	@sh scripts/install.sh

demo: install
	$(BIN)/accelerate launch pretrain.py

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

DATA ?= cifar10
gpu-race: install
	$(BIN)/python scripts/benchmark.py --data $(DATA) --out runs/gpu-race --parts race \
		--entrants strongest ours --minutes 3 --shares 1 --peer sgd 0.1 0.2
