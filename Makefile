PYTHON ?= python3
BIN := .venv/bin
ARCH ?= cpu
AMD_TARGETS ?= gfx90a gfx942 gfx1100 gfx1201
AMD_SEEDS ?= 1
HOST_TESTS ?= $(patsubst %,tests/test_%.py,selftest layouts activity lists loops bins tiles checkpoints)

.PHONY: demo test test-long test-amd test-arm test-windows lint bench docs site

demo: .venv/examples.installed
	$(BIN)/snodes example mpm

test: .venv/dev.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not long"

test-long: .venv/dev.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m long

bench: .venv/bench.installed .venv/bench-volumes.installed .openvdb/peer $(if $(filter cuda hip,$(ARCH)),.venv/$(ARCH).installed)
	$(BIN)/pytest -q benchmarks --bench-arch $(ARCH) --write-docs --benchmark-quiet

docs: .venv/examples.installed
	$(BIN)/python docs/build.py

site: .venv/site.installed
	$(BIN)/mkdocs build

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The whole suite as AMD machine code, for each target and seed. AMD_TESTS narrows it.
test-amd: .venv/dev.installed .venv/hip.installed .rocm/libhsa-layer.so
	set -e; for target in $(AMD_TARGETS); do for seed in $(AMD_SEEDS); do \
	    SNODES_CACHE_DIR=$(CURDIR)/.rocm/cache SNODES_NEED_COMPILERS=1 tests/amd/run $$target $$seed \
	    $(BIN)/pytest -q -n auto --maxprocesses 8 --arch hip $(AMD_TESTS); done; done

test-arm test-windows: | $(BIN)/pip
	tests/hosts/$(@:test-%=%) -m pytest -q --arch cpu $(HOST_TESTS)

.rocm/lib/libhiprtc.so:
	micromamba create --quiet --yes --prefix $(CURDIR)/.rocm --channel conda-forge hip-runtime-amd=6.3.3

.rocm/libhsa-layer.so: $(wildcard tests/amd/hsa/*) | .rocm/lib/libhiprtc.so
	$(CXX) -std=c++20 -O1 -Wall -shared -fPIC -pthread -DLITTLEENDIAN_CPU -isystem .rocm/include \
	    -static-libstdc++ -Wl,--exclude-libs,ALL $(filter %.cpp,$^) -o $@

.openvdb:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge openvdb=13 numpy tbb-devel libboost-headers

.openvdb/peer: benchmarks/openvdb_peer.cc | .openvdb
	$(CXX) -std=c++17 -O3 -I .openvdb/include $< -L .openvdb/lib -Wl,-rpath,$(CURDIR)/.openvdb/lib \
	    -lopenvdb -ltbb .openvdb/lib/libstdc++.so.6 -o $@

# Installs the project with one of its extras.
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
