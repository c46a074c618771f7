# Releases. See docs/development.md.

DISTDIR ?= dist

.PHONY: dist deb freeze

dist:
	@PYTHONPATH=src/tools $(PYTHON3) -m package dist '$(DISTDIR)'

deb:
	@$(PROVIDE) package $(PYTHON3) -m package deb '$(DISTDIR)'

freeze:
	@PYTHONPATH=src/tools $(PYTHON3) -m package freeze
