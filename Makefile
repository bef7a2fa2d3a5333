# Asked for outside this folder, where pyenv does not insist on the version in .python-version.
PYTHON ?= "$(shell cd / && python3 -c 'import sys; print(sys.executable)')"

.PHONY: demo test lint reference

demo test lint reference:
	@$(PYTHON) make.py $@
