# Empty, unless this is a build outside the source tree (make -f).
TOP := $(filter-out ./,$(dir $(firstword $(MAKEFILE_LIST))))
# Not every server's PGXS sets this by itself.
VPATH := $(TOP)
sources = $(patsubst $(TOP)%,%,$(wildcard $(addprefix $(TOP),$1)))

EXTENSION = schemaevo
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(TOP)$(EXTENSION).control)
SCRIPT = sql/$(EXTENSION)--$(EXTVERSION).sql
RELEASES := $(shell ls $(TOP)sql/released | sed -n 's/^$(EXTENSION)--\(.*\)\.sql$$/\1/p' | sort -V)
OLDER_RELEASES = $(filter-out $(EXTVERSION),$(RELEASES))
UPDATE_SCRIPTS = $(OLDER_RELEASES:%=sql/$(EXTENSION)--%--$(EXTVERSION).sql)

# The modules, in C and in SQL, lowest first. Each may use only those before it,
# and peers, joined by +, may not use each other. "make lint-layers" checks that.
LAYERS = util catalog change record rebuild kept gate explain+seams+downstream \
	undo replication overview dump hooks

MODULE_big = schemaevo
OBJS = $(patsubst %.c,%.o,$(call sources,src/*.c src/*/*.c))
BUILT_FOR = .built-for-$(MAJORVERSION)
PG_CPPFLAGS = -I$(TOP)src -DSCHEMAEVO_VERSION='"$(EXTVERSION)"'
DATA_built = $(SCRIPT) $(UPDATE_SCRIPTS)
EXTRA_CLEAN = $(OBJS:.o=.d) .built-for-* .build dist

REGRESS = $(sort $(basename $(notdir $(wildcard expected/*.out))))
REGRESS_OPTS = --load-extension=schemaevo --encoding=UTF8 --no-locale
ISOLATION = $(sort $(basename $(notdir $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = --load-extension=schemaevo --inputdir=test

# No bitcode: a function that JIT inlined could not reach our hidden symbols.
override with_llvm = no
override autodepend =

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)

# Without the server's development files, only the targets that install them
# (test, demo) can run.
ifneq ($(wildcard $(PGXS)),)
include $(PGXS)
else
all install installcheck uninstall clean:
	$(error PGXS not found: install postgresql-server-dev-15, or set PG_CONFIG)
endif

# Libraries share one namespace, and only from 16 on does PGXS hide symbols.
ifeq ($(MAJORVERSION) $(PORTNAME),15 linux)
SHLIB_LINK += -Wl,--version-script=$(TOP)src/exports.map
$(shlib): src/exports.map
endif

# The compiler lists each object's headers in a file beside it. PGXS's own
# tracking would mix up the files of one name in different modules.
$(OBJS): override CFLAGS += -MMD -MP
$(OBJS): $(BUILT_FOR) Makefile $(EXTENSION).control
-include $(OBJS:.o=.d)

# Objects that were built for another major version are out of date.
$(BUILT_FOR):
	@$(MKDIR_P) sql $(sort $(dir $(OBJS)))
	@rm -f .built-for-* && touch $@

include $(wildcard $(addprefix $(TOP),sql/*.mk src/*/*.mk src/*/*/*.mk test/*.mk))
