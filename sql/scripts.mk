# Assembles the SQL scripts from their parts.

SQL_MODULES = $(subst +, ,$(LAYERS))

# A module's "order" file lists its files in the order in which they run.
module_files = $(foreach name,$(file < $1/order),$1/$(name).sql)
TABLE_PARTS = $(wildcard $(SQL_MODULES:%=$(TOP)sql/tables/%.sql))
FUNCTION_PARTS = $(foreach module,$(SQL_MODULES),$(call module_files,$(TOP)sql/functions/$(module)))

$(SCRIPT): $(TABLE_PARTS) $(FUNCTION_PARTS) $(wildcard $(TOP)sql/functions/*/order) Makefile | $(BUILT_FOR)
	cat $(TABLE_PARTS) $(FUNCTION_PARTS) > $@
