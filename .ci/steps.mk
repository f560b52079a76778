# The steps of .ci/run that come before `make test`. Make starts them in this order as cores fall
# free, so the long ones come first, and no core waits long at the end.
STEPS := venv conda-env conda-tests fairseq-0.12.2 install-3.12 install-3.11 lint
STEP = @.ci/step $@

.PHONY: all $(STEPS)
all: $(STEPS)

venv:
	$(STEP) make install

conda-env:
	$(STEP) .ci/create-conda "$(SCRATCH)"

conda-tests: conda-env
	$(STEP) .ci/check-conda "$(SCRATCH)"

fairseq-0.12.2: conda-env
	$(STEP) .ci/check-0.12.2 "$(SCRATCH)"

install-3.12:
	$(STEP) .ci/check-install "$(SCRATCH)" 3.12

# These two need no conda-env, but would start before the long steps that wait for it.
install-3.11 lint: conda-env

# `make install` leaves the fairseq that it compiled in pip's cache.
install-3.11: venv
	$(STEP) .ci/check-install "$(SCRATCH)" 3.11

lint: venv
	$(STEP) make lint
