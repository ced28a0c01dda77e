PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
TOOLKIT := .venv/toolkit/.ready

# Many images set this. The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cuda lint e2e e2e-control-plane e2e-node e2e-upgrade bench accuracy mutants manifests proto lock

demo: $(INSTALLED)  ## The whole flow on simulated cards; needs no cluster, GPU or root
	@$(BIN)/gpuledger demo

test: $(READY)  ## Tests that need no cluster, GPU or root
	$(BIN)/pytest -q --numprocesses 3 --dist loadfile tests/unit

test-cuda: $(READY) $(TOOLKIT)  ## The self-test's kernel and calls, against NVIDIA's ptxas and cuda.h
	$(BIN)/pytest -q tests/toolkit

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

e2e: $(READY)  ## Tests on a real, throw-away Kubernetes node and a real Prometheus; needs root
	tests/lab/build-image
	$(MAKE) --no-print-directory --jobs 2 --output-sync e2e-node e2e-control-plane e2e-upgrade

e2e-control-plane:
	tests/lab/with-cluster --no-node $(BIN)/pytest -q -p no:cacheprovider tests/control_plane

e2e-node:
	tests/lab/with-cluster $(BIN)/pytest -q -p no:cacheprovider tests/e2e

# On a node of its own. It takes the place of the control plane's tests when they end, beside the longer e2e-node.
e2e-upgrade:
	tests/lab/with-cluster $(BIN)/pytest -q -p no:cacheprovider tests/e2e/test_upgrade.py

bench: $(READY)  ## Speed and memory beside the peers; needs root
	$(BIN)/python -m venv .venv/peers
	.venv/peers/bin/pip install -q -r benchmarks/requirements-peers.txt
	tests/lab/with-cluster --no-node $(BIN)/python -m benchmarks
	for alone in controller_rounds quiet_lists; do \
		LAB_APISERVER_FLAGS="--audit-policy-file=benchmarks/audit-policy.yaml --audit-log-path=-" \
			tests/lab/with-cluster --no-node $(BIN)/python -m benchmarks $$alone || exit; \
	done

accuracy: $(READY)  ## Attribution against the simulator's ground truth
	$(BIN)/python -m benchmarks.accuracy

mutants: $(READY)  ## How many small faults in the arithmetic the tests notice; AREAS="books patch" for some
	$(BIN)/pip install -q mutmut==3.10.0
	$(BIN)/python -m tools.mutants $(AREAS)

manifests: $(READY)  ## Write every file that is generated from the code, and deploy/manifests; needs helm
	$(BIN)/python -m tools.generate
	helm template gpuledger deploy/chart -n gpuledger --kube-version 1.34.0 > deploy/manifests/gpuledger.yaml

proto: $(READY)
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. gpuledger/reader/holdings/podresources.proto

lock:  ## Pin the dependencies anew; needs uv
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate --group dev -c requirements.txt \
		-o requirements-dev.txt

$(INSTALLED): pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuledger needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	@touch $@

$(READY): $(INSTALLED) requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt
	@touch $@

$(TOOLKIT): requirements-cuda.txt | $(READY)
	$(BIN)/pip install -q --no-deps --upgrade --target $(@D) -r $<
	@touch $@
