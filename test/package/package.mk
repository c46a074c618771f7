# Releases. See docs/development.md.

DISTDIR ?= dist

.PHONY: dist deb freeze test-package

dist:
	@PYTHONPATH=test $(PYTHON3) -m package dist '$(DISTDIR)'

deb:
	@$(PROVIDE) package $(PYTHON3) -m package deb '$(DISTDIR)'

freeze:
	@PYTHONPATH=test $(PYTHON3) -m package freeze

test-package:
	$(PROVIDE) test,package $(PYTHON3) -m pytest -q -rs --tb=short test/package
