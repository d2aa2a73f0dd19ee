# Each target does all its own set-up. `make run MODEL=net.param` opens that model.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE  # the tests start many processes

TRACER := engine/runners/ncnn/tracer
NATIVE := CMakeLists.txt $(shell find cmake engine/simd engine/shaders -type f) $(wildcard $(TRACER)/*.[ch] $(TRACER)/*.txt)
# A test that hangs fails with every thread's stack. Unlike a timer in Python, this needs no interpreter lock.
WATCHDOG := -o faulthandler_timeout=400 -o faulthandler_exit_on_timeout=true
REQUIRES := import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")

# Setting up ncnn on Arm takes Debian's packages. Where that fails, the tests that need it skip, or in CI fail.
WITH_ARM := LAYERSCOPE_ARM_ROOT=$$(PYTHON="$(BIN)/python" scripts/arm-root || :)

# The tests that call `fix`. tests/replay.py runs what they write in ncnn on Arm.
CURING = $(shell grep -rliw fix tests --include 'test_*.py')

.PHONY: run kernels arm-device wheels test lint test-coopmat test-wheel test-arm test-arm-wheel test-exhaustive test-cross \
	test-devices test-sanitizers test-windows clean
.NOTPARALLEL:

run: system-run .venv/built
	@"$(BIN)/layerscope" $(if $(MODEL),"$$MODEL",--sample mobile)

# `run` builds the CPU kernels for the fastest instruction set alone. This builds the others, for the key `isa`.
kernels: system-run .venv/created
	@scripts/install all
	@touch .venv/built

# Names ncnn for Arm under qemu as the device `arm`.
arm-device: system-run .venv/built
	root=$$(PYTHON="$(BIN)/python" scripts/arm-root) && \
		"$(BIN)/layerscope" devices --add arm -- env "PATH=$$root/bin:/usr/bin:/bin" sh -c

# Cross-builds into dist/. `make wheels PLATFORMS="macos-arm64 windows-x86_64"` builds only those.
wheels: system-run .venv/tools
	scripts/wheels $(PLATFORMS)

test: lint
	$(WITH_ARM) "$(BIN)/pytest" --numprocesses auto --maxprocesses 8 --quiet --cov $(WATCHDOG)
	$(MAKE) --no-print-directory test-coopmat test-wheel

lint: system-test .venv/tools .typing
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check --quiet
	"$(BIN)/mypy"
	cd .typing && "$(BIN)/lint-imports" ../pyproject.toml --no-cache --no-logo
	find engine \( -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.hpp' \) -exec "$(BIN)/clang-format" --dry-run -Werror {} +

test-coopmat: system-test .venv/tools
	scripts/with-new-lavapipe "$(BIN)/pytest" --quiet $(WATCHDOG) tests/vulkan/test_products.py -k coopmat

# One build folder serves the editable install and the wheel, so each kernel is compiled once.
test-wheel: system-test .venv/tools
	rm -rf build/test-wheel
	"$(BIN)/pip" wheel --quiet --no-deps --no-build-isolation --config-settings build-dir=build/native \
		--config-settings cmake.define.LAYERSCOPE_ISAS=all --wheel-dir build/test-wheel .
	scripts/check-wheel "$(BIN)/python" build/test-wheel/*.whl

test-arm: system-test .venv/tools
	LAYERSCOPE_ARM_ROOT=$$(PYTHON="$(BIN)/python" scripts/arm-root) && export LAYERSCOPE_ARM_ROOT && \
		"$(BIN)/pytest" --numprocesses auto --quiet -m "arm" && \
		LAYERSCOPE_REPLAY=1 "$(BIN)/pytest" --numprocesses auto --quiet $(CURING)

test-arm-wheel: system-run .venv/tools
	scripts/wheels linux-aarch64
	scripts/check-arm-wheel "$(BIN)/python" dist/*manylinux*_aarch64.whl

test-exhaustive: system-test .venv/tools
	"$(BIN)/pytest" --numprocesses auto --quiet -m exhaustive --ignore tests/cpu/test_replay.py

test-cross: system-test system-cross .venv/tools
	"$(BIN)/pytest" --quiet -m exhaustive tests/cpu/test_replay.py -k another_processor

test-devices: system-test .venv/tools
	scripts/host-ncnn build/ncnn
	LAYERSCOPE_HOST_NCNN=build/ncnn/libncnn.so "$(BIN)/pytest" --numprocesses auto --maxprocesses 8 --quiet $(WATCHDOG) \
		-m exhaustive -k "agent or copied" tests/runners/test_ncnn.py tests/devices

test-sanitizers: system-test .venv/tools
	"$(BIN)/pytest" --quiet -m exhaustive tests/cpu/test_replay.py -k sanitized

test-windows: system-test .venv/tools
	scripts/test-windows

# An sdist cannot hold these links.
.typing:
	mkdir -p $@/layerscope
	cd $@/layerscope && ln -s ../../src/layerscope/*.* ../../app ../../engine .

system-%:
	@scripts/system-packages $*

.venv/created: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON=.")'
	@echo "Setting up .venv. The first start takes a minute or two."
	@$(PYTHON) -m venv .venv
	@"$(BIN)/python" -c '$(REQUIRES)' > .venv/build-requirements.txt
	@"$(BIN)/python" -m pip install --quiet --upgrade pip cmake ninja --requirement .venv/build-requirements.txt
	@touch $@

.venv/built: .venv/created $(NATIVE)
	@scripts/install native
	@touch $@

.venv/tools: .venv/created $(NATIVE)
	@scripts/install all dev
	@touch .venv/built $@

clean:
	rm -rf .venv build dist
