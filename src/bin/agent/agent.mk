# schemaevo-agent, a client program. PGXS builds either a module or a program,
# so these rules add the program to its targets.

AGENT = src/bin/agent/schemaevo-agent$(X)
AGENT_DIR := $(dir $(lastword $(MAKEFILE_LIST)))
AGENT_OBJS = $(patsubst $(AGENT_DIR)%.c,src/bin/agent/%.o,$(wildcard $(AGENT_DIR)*.c))
AGENT_CPPFLAGS = -I$(includedir) -DSCHEMAEVO_VERSION='"$(EXTVERSION)"'
LINT_CPPFLAGS += -DSCHEMAEVO_VERSION='"$(EXTVERSION)"'

ifneq ($(wildcard $(PGXS)),)

.PHONY: install-agent uninstall-agent clean-agent

all: $(AGENT)
install: install-agent
uninstall: uninstall-agent
clean: clean-agent

$(AGENT_OBJS): src/bin/agent/%.o: $(AGENT_DIR)%.c $(wildcard $(AGENT_DIR)*.h) \
		$(AGENT_DIR)agent.mk $(EXTENSION).control $(BUILT_FOR)
	@$(MKDIR_P) $(@D)
	$(CC) $(CFLAGS) $(CPPFLAGS) $(AGENT_CPPFLAGS) -c -o $@ $<

# Debian keeps the static libraries in pkglibdir, and others in libdir.
$(AGENT): $(AGENT_OBJS)
	$(CC) $(CFLAGS) $^ -L$(pkglibdir) $(LDFLAGS) $(LDFLAGS_EX) \
		-lpgfeutils -lpgcommon -lpgport $(libpq) $(filter -lintl -lrt -lm,$(LIBS)) -o $@

install-agent: $(AGENT)
	$(MKDIR_P) '$(DESTDIR)$(bindir)'
	$(INSTALL_PROGRAM) $< '$(DESTDIR)$(bindir)/$(notdir $(AGENT))'

uninstall-agent:
	rm -f '$(DESTDIR)$(bindir)/$(notdir $(AGENT))'

clean-agent:
	rm -f $(AGENT) $(AGENT_OBJS)

endif
