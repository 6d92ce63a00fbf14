# docs/development.md describes the targets. Where there is no make, run the script itself.
PYTHON ?= python3
TARGETS := demo dev test test-long test-lowest test-newest lint check-wheel docs notebooks bench figures

.PHONY: $(TARGETS)
$(TARGETS):
	@$(PYTHON) scripts/run.py $@ $(ARGS)
