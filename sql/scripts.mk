# Assembles the SQL scripts from their parts.

# The modules, lowest first. A module may use only those before it.
SQL_MODULES = util catalog change record rebuild kept gate explain seams \
	downstream replication overview hooks

# A module's "order" file lists its files in the order in which they run.
module_files = $(foreach name,$(file < $1/order),$1/$(name).sql)
TABLE_PARTS = $(wildcard $(SQL_MODULES:%=$(TOP)sql/tables/%.sql))
FUNCTION_PARTS = $(foreach module,$(SQL_MODULES),$(call module_files,$(TOP)sql/functions/$(module)))

$(SCRIPT): $(TABLE_PARTS) $(FUNCTION_PARTS) $(wildcard $(TOP)sql/functions/*/order) Makefile | $(BUILT_FOR)
	cat $(TABLE_PARTS) $(FUNCTION_PARTS) > $@
