# Assembles the install script and the update scripts from their parts.
# See "Changing the SQL" in docs/development.md.

SQL_MODULES = $(subst +, ,$(LAYERS))

# A module's "order" file lists its files in the order in which they run.
module_files = $(foreach name,$(file < $1/order),$1/$(name).sql)
TABLE_PARTS = $(wildcard $(SQL_MODULES:%=$(TOP)sql/tables/%.sql))
FUNCTION_PARTS = $(foreach module,$(SQL_MODULES),$(call module_files,$(TOP)sql/functions/$(module)))
SCRIPT_INPUTS = $(FUNCTION_PARTS) $(wildcard $(TOP)sql/functions/*/order) sql/scripts.mk Makefile

# Each older release has a script that leads straight to this version, since a
# version in between may name C functions that the library no longer has.
# $(call migrations,0.1.0,tables) is the files in sql/updates/VERSION/tables, for
# 0.1.0 and each release after it.
releases_from = $(shell echo $(OLDER_RELEASES) | tr ' ' '\n' | sed -n '/^$1$$/,$$p')
migrations = $(foreach version,$(call releases_from,$1),$(sort $(wildcard $(TOP)sql/updates/$(version)/$2/*.sql)))

$(SCRIPT): $(TABLE_PARTS) $(SCRIPT_INPUTS) | $(BUILT_FOR)
	cat $(TABLE_PARTS) $(FUNCTION_PARTS) > $@

$(UPDATE_SCRIPTS): sql/$(EXTENSION)--%--$(EXTVERSION).sql: $(SCRIPT_INPUTS) \
		$(wildcard $(TOP)sql/updates/*.sql $(TOP)sql/updates/*/*/*.sql) | $(BUILT_FOR)
	cat $(TOP)sql/updates/begin.sql $(call migrations,$*,tables) $(FUNCTION_PARTS) \
		$(call migrations,$*,data) $(TOP)sql/updates/end.sql > $@

# An older release's scripts would make a database that this library can't serve.
.PHONY: uninstall-older-scripts

install uninstall: uninstall-older-scripts

uninstall-older-scripts:
	rm -f $(foreach version,$(OLDER_RELEASES),$(addprefix '$(DESTDIR)$(datadir)/extension'/$(EXTENSION)--,$(version).sql *--$(version).sql))
