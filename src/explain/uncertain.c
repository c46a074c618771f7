/*
 * uncertain.c
 *	  Tracks what a script may have changed in ways that were not simulated.
 *
 * Lines count from 1, so a line of 0 means that there is no uncertainty.
 */
#include "postgres.h"

#include "nodes/pg_list.h"
#include "utils/hsearch.h"

#include "explain/uncertain.h"

typedef struct UncertainName
{
	char name[NAMEDATALEN]; /* unqualified, so it counts in every schema */
	int line;
} UncertainName;

typedef struct Uncertainty
{
	HTAB *names;
	int everything; /* the line from which no name is certain */
	int dependencies; /* the line from which no cascade is */

	/* Of the current statement. */
	int line;
	int cause; /* the first uncertain line that it has relied on */
	int doubt; /* the same, for what bears only on its verdict */
	List *changed; /* the names of what it has changed */
} Uncertainty;

static Uncertainty state;

/*
 * Starts with all certain. The current memory context must outlast the script.
 */
void
uncertain_begin_script(void)
{
	HASHCTL control = {.keysize = NAMEDATALEN,
					   .entrysize = sizeof(UncertainName),
					   .hcxt = CurrentMemoryContext};

	state = (Uncertainty){
		.names = hash_create("schemaevo uncertain names", 64, &control,
							 HASH_ELEM | HASH_STRINGS | HASH_CONTEXT)};
}

/* Starts a statement, which has relied on nothing so far. */
void
uncertain_begin_statement(int line)
{
	Assert(line > 0);
	state.line = line;
	state.cause = 0;
	state.doubt = 0;
	state.changed = NIL;
}

static void
add_name(const char *name, int line)
{
	bool found;
	UncertainName *entry = hash_search(state.names, name, HASH_ENTER, &found);

	if (!found)
		entry->line = line;
}

/* If the statement relied on anything uncertain, so is all that it changed. */
void
uncertain_end_statement(void)
{
	ListCell *cell;

	if (state.cause != 0)
		foreach(cell, state.changed)
			add_name(lfirst(cell), state.cause);
}

/* The line of the current statement. */
int
uncertain_line(void)
{
	return state.line;
}

/*
 * The statement may have made, altered or dropped a table or type of this name.
 */
void
uncertain_add_name(const char *name)
{
	add_name(name, state.line);
}

/* The statement may have made objects depend on each other. */
void
uncertain_add_dependencies(void)
{
	if (state.dependencies == 0)
		state.dependencies = state.line;
}

/*
 * The statement may have done anything, even to the policy or the search path.
 */
void
uncertain_add_everything(void)
{
	if (state.everything == 0)
		state.everything = state.cause != 0 ? state.cause : state.line;
}

/*
 * The simulation changes a table or type. The name must outlast the statement.
 */
void
uncertain_note_change(const char *name)
{
	state.changed = lappend(state.changed, unconstify(char *, name));
}

/* The statement depends on what the table or type of this name is like. */
void
uncertain_check_name(const char *name)
{
	UncertainName *entry = hash_search(state.names, name, HASH_FIND, NULL);

	uncertain_rely_on(entry ? entry->line : state.everything);
}

/* The statement acts on whatever depends on the objects that it names. */
void
uncertain_check_dependencies(void)
{
	uncertain_rely_on(state.dependencies);
	uncertain_rely_on(state.everything);
}

/* The statement depends on an unseen effect of that line, unless it is 0. */
void
uncertain_rely_on(int line)
{
	if (state.cause == 0)
		state.cause = line;
}

/* The line that makes the current statement uncertain, or 0. */
int
uncertain_cause(void)
{
	return state.cause;
}

/*
 * Like uncertain_rely_on(), for something that bears on the statement's verdict
 * but not on what it leaves behind, such as whether a default is volatile.
 */
void
uncertain_doubt_verdict(int line)
{
	if (state.doubt == 0)
		state.doubt = line;
}

/* The first line given to uncertain_doubt_verdict() in this statement, or 0. */
int
uncertain_doubt(void)
{
	return state.doubt;
}

/*
 * Runs work that bears on neither the statement's changes nor what it leaves
 * behind. Returns the first uncertain line that the work has relied on, or 0.
 */
int
uncertain_apart(void (*work)(void *), void *argument)
{
	int cause = state.cause;
	int doubt = state.doubt;
	int line;

	state.cause = state.doubt = 0;
	work(argument);
	line = state.cause != 0 ? state.cause : state.doubt;
	state.cause = cause;
	state.doubt = doubt;
	return line;
}

/* Whether any single name is uncertain, to spare a search for one. */
bool
uncertain_any_name(void)
{
	return hash_get_num_entries(state.names) > 0;
}
