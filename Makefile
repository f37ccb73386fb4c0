# Each target sets up all that it needs: system packages, and a Python environment in .venv.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
BUILD := $(CURDIR)/build/package
CORPUS ?= build/corpus
FUZZ_SECONDS ?= 600
CORES := $(shell getconf _NPROCESSORS_ONLN)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(CORES)
export PATH := $(BIN):$(PATH)
# Without its bytecode, TensorFlow takes ten seconds more in every process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup packages demo test test-arm sanitize fuzz lint format bench corpus wheel clean
.NOTPARALLEL:

help:  ## Lists these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F '|' '{ printf "make %-10s %s\n", $$1, $$2 }'

packages:
	@tools/system_packages.sh

.venv/ready: tools/requirements.txt | packages
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) install --quiet --no-compile -r $<
	@touch $@

# The C++ tests are built from the same objects as the package.
setup: .venv/ready  ## Builds graphlathe and installs it in .venv
	@echo "building graphlathe: the first time takes some minutes"
	$(PIP) install --quiet --no-build-isolation --no-deps --force-reinstall . --config-settings=build-dir=$(BUILD) \
	  $(if $(filter test,$(MAKECMDGOALS)),--config-settings=cmake.define.LATHE_TESTS=ON)

demo: setup  ## Ships an ONNX, a TensorFlow and a TFLite model, and quantises one
	$(BIN)/python tools/demo.py build/demo

test: setup  ## Runs the C++ and Python tests
	@tools/system_packages.sh --test
	$(BUILD)/lathe_tests --gtest_brief=1
	LATHE_BUILD=$(BUILD) $(BIN)/python -m pytest -q -n auto --dist loadfile

test-arm: setup  ## Runs the C++ tests and the traps on emulated ARM
	@tools/system_packages.sh --arm
	tools/test_arm.sh

sanitize: setup  ## Runs the C++ tests, the converters and the simplifier under the address and UB sanitizers
	cmake --preset sanitize
	cmake --build build/sanitize --target lathe_tests
	rm -rf build/samples && $(BIN)/python fuzz/seeds.py build/samples
	seq 0 $$(($(CORES) - 1)) | LATHE_SAMPLES=build/samples GTEST_TOTAL_SHARDS=$(CORES) \
	  xargs -P $(CORES) -I % env GTEST_SHARD_INDEX=% build/sanitize/lathe_tests --gtest_brief=1

fuzz: setup  ## Fuzzes each parser for FUZZ_SECONDS, under the sanitizers
	@tools/system_packages.sh --fuzz
	cmake --preset fuzz
	cmake --build build/fuzz --target lathe_fuzz
	$(BIN)/python fuzz/seeds.py build/fuzz/corpus
	$(BIN)/python fuzz/run.py build/fuzz/lathe_fuzz build/fuzz --seconds $(FUZZ_SECONDS)

CPP_FILES = $(shell find $(wildcard bench cmake examples fuzz include python src tests) -name '*.cpp' -o -name '*.h' -o -name '*.c')

lint: .venv/ready  ## Runs clang-format, ruff, mypy and clang-tidy
	@tools/system_packages.sh --lint
	@clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	rm -rf build/lint
	cmake --preset dev -B build/lint -DPython_EXECUTABLE=$(BIN)/python
	find build/lint -name 'unity_*.cxx' | xargs -P $(CORES) -n 1 clang-tidy -p build/lint --quiet --extra-arg=-w
	clang-tidy --quiet $(filter examples/%.cpp,$(CPP_FILES)) -- -std=c++20 -Iinclude
	ls fuzz/*.cpp | xargs -P $(CORES) -I % clang-tidy --quiet % -- -std=c++20 -Iinclude -Isrc -w

format: .venv/ready  ## Formats all sources
	@tools/system_packages.sh --lint
	@clang-format -i $(CPP_FILES)
	$(BIN)/ruff format

bench: setup  ## Measures simplify beside its peers, on pretrained models and on the corpus if it is built
	$(PIP) install --quiet --upgrade -r bench/requirements.txt
	$(BIN)/python bench/pretrained.py build/pretrained
	$(BIN)/python bench/simplify.py build/pretrained $(wildcard $(CORPUS))

# PyTorch 2.16 has no torch.jit.script, which the model with loops is exported by.
corpus: packages  ## Builds the benchmark corpus with PyTorch and TensorFlow: 5 GB, and their downloads
	$(PYTHON) -m venv build/torch && build/torch/bin/pip install --quiet 'torch<2.16' torchvision transformers onnx onnxscript
	build/torch/bin/python bench/corpus_torch.py $(CORPUS)
	$(PYTHON) -m venv build/tf2onnx
	build/tf2onnx/bin/pip install --quiet 'tensorflow==2.19.*' tf2onnx onnxruntime onnxslim
	build/tf2onnx/bin/python bench/corpus_tf.py $(CORPUS)_tf

wheel: packages  ## Makes an sdist, and a wheel for PYTHON and ARCH that needs no system library, in dist/
	tools/build_wheel.sh $(PYTHON) $(ARCH)

clean:  ## Removes all that was built or installed here
	rm -rf build dist .venv
