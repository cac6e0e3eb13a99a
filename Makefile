# Every target sets up what it needs. If uv is missing, it is installed under .tools.
UV := $(shell command -v uv >/dev/null 2>&1 && uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
SETUP := $(filter .tools/%,$(UV))
RUN := $(UV) run --frozen --python ">=3.12,<3.14"
EXPERIMENTS := train_test_apply not_enough_points what_tuning_buys pima_evidence half_moons arsenic_wells partial_pooling

BENCHMARK := PYTHONPATH=workflows $(RUN) --group benchmark python -m benchmarks

.PHONY: report reports test test-quick test-wheel lint benchmark benchmark-accuracy benchmark-coverage benchmark-growth benchmark-interfaces benchmark-scaling

report: $(SETUP)
	$(RUN) python workflows/langevin_vs_nuts.py

reports: report
	for script in $(EXPERIMENTS) titanic validate_samplers; do $(RUN) python workflows/$$script.py || exit; done

test: $(SETUP)
	$(RUN) pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-quick: $(SETUP)
	$(RUN) pytest --numprocesses auto --maxprocesses 4 --dist worksteal tests/unit $(ARGS)

test-wheel: $(SETUP)
	UV=$(abspath $(shell command -v $(UV) || echo $(UV))) $(RUN) .ci/test-wheel

lint: $(SETUP)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

benchmark: $(SETUP)
	$(BENCHMARK).samplers $(ARGS)

benchmark-accuracy benchmark-coverage benchmark-growth benchmark-interfaces benchmark-scaling: benchmark-%: $(SETUP)
	$(BENCHMARK).$* $(ARGS)

# Debian's python3 may lack venv but have pip, or the reverse.
.tools/bin/uv:
	python3 -m pip install --quiet --target .tools uv || (python3 -m venv .tools && .tools/bin/pip install --quiet uv)
