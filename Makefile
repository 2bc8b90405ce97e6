PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO_DIR ?= demo
BENCHMARKS ?= limits osvd stroke stroke_core stroke_group rodent swelling_group masks swelling swelling_protocols swelling_checks
TRAINING_WORK ?= $(abspath $(VENV))/training-work
APPTAINER_DIR ?= $(abspath $(VENV))/apptainer

.PHONY: atlases benchmark install demo lint network stroke-maps test test-container test-slurm

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

demo: install
	$(BIN)/brainrisk-demo $(DEMO_DIR)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

boutiques.json: install $(wildcard bidsapp/cli/*.py bidsapp/workflows/*.py bidsapp/workflows/*/__init__.py)
	$(BIN)/brainrisk --bids-exec-spec > $@

atlases: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python atlases/build.py

# These two need BRAINRISK_TEST_DATA. Training resumes where it stopped.
stroke-maps: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m training.stroke_maps $(BRAINRISK_TEST_DATA)

network: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[training]'
	$(BIN)/python -m training.lesion_network $(BRAINRISK_TEST_DATA) $(TRAINING_WORK)
	cp $(TRAINING_WORK)/lesion_network.onnx atlases/stroke/

# Needs BRAINRISK_TEST_DATA, and idle cores.
benchmark: install $(VENV)/peers/deepbet/installed $(VENV)/peers/osipy/installed
	for name in $(BENCHMARKS); do $(BIN)/python -u -m benchmarks.$$name || exit; done

$(VENV)/peers/deepbet/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0 deepbet==1.0.2
	touch $@

$(VENV)/peers/osipy/installed:
	python3.12 -m venv $(@D) || \
		micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge python=3.12 pip
	$(@D)/bin/pip install --quiet osipy==0.1.4
	touch $@

# Without Chromium, the tests of the reports say so and skip.
test: lint
	-tests/need chromium:chromium
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-container: install
	tests/need podman:podman runc:runc mmdebstrap:mmdebstrap
	command -v apptainer >/dev/null || [ -x $(APPTAINER_DIR)/bin/apptainer ] || \
		micromamba create --yes --quiet --prefix $(APPTAINER_DIR) --channel conda-forge apptainer
	PATH="$$PATH:$(APPTAINER_DIR)/bin" $(BIN)/pytest tests/deployment/test_container.py

test-slurm: install
	tests/need slurmctld:slurm-wlm munged:munge
	$(BIN)/pytest tests/deployment/test_slurm.py
