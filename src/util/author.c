/*
 * author.c
 *	  Whether an extension's own code, or a user's, has issued a statement.
 *
 * The server keeps no stack of running functions, and no hook of ours sees one
 * that began before the library was loaded. But SPI and each procedural
 * language put an entry on the error context stack, which its callback
 * identifies.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "catalog/dependency.h"
#include "catalog/pg_proc.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parse_node.h"
#include "plpgsql.h"
#include "tcop/pquery.h"

#include "util/author.h"
#include "util/role.h"

typedef void (*ContextCallback)(void *argument);

static void
note_callback(ParseState *pstate, void *result)
{
	*(ContextCallback *) result = error_context_stack->callback;
}

/* SPI's callback is private, but is on top while SPI sets up a parser. */
static ContextCallback
spi_callback(void)
{
	static ContextCallback callback = NULL;

	if (callback == NULL)
	{
		SPI_connect();
		(void) SPI_prepare_params("SELECT", note_callback, &callback, 0);
		SPI_finish();
	}
	return callback;
}

/* Whether an entry's callback is in the same program or library as a symbol. */
static bool
is_beside(const ErrorContextCallback *entry, const void *symbol)
{
	Dl_info own;
	Dl_info other;

	return dladdr((void *) entry->callback, &own) != 0 &&
		   dladdr(symbol, &other) != 0 && own.dli_fbase == other.dli_fbase;
}

static bool
is_of_plpgsql(const ErrorContextCallback *entry)
{
	return is_beside(
		entry, (void *) load_external_function(
				   "$libdir/plpgsql", "plpgsql_call_handler", true, NULL));
}

/* Whether the client may have sent it. Its parse tree may have been edited. */
static bool
is_like_portals(const Node *statement)
{
	ListCell *cell;

	foreach(cell, ActivePortal ? ActivePortal->stmts : NIL)
	{
		Node *top = lfirst_node(PlannedStmt, cell)->utilityStmt;

		if (top != NULL && nodeTag(top) == nodeTag(statement))
			return true;
	}
	return false;
}

/*
 * Whether the statement that an event trigger fires for was issued by one of an
 * extension's PL/pgSQL functions, or by C code, which no user can write. If
 * that can't be told, as for another language, the answer is no.
 */
bool
author_is_extension(const Node *statement, Oid extension)
{
	const ErrorContextCallback *entry = error_context_stack;

	/* Our own C code runs statements for users. */
	bool may_be_c = !InSecurityRestrictedOperation() && !role_is_ungated(NULL);

	if (entry == NULL)
		return may_be_c && !is_like_portals(statement);
	if (entry->callback != spi_callback())
		return false;

	entry = entry->previous;
	if (entry == NULL || is_beside(entry, (void *) spi_callback()))
		return may_be_c;
	if (is_of_plpgsql(entry))
	{
		const PLpgSQL_execstate *state = entry->arg;

		/* Anything else is an expression, which has called a C function. */
		if (state->err_stmt == NULL ||
			(state->err_stmt->cmd_type != PLPGSQL_STMT_EXECSQL &&
			 state->err_stmt->cmd_type != PLPGSQL_STMT_DYNEXECUTE))
			return may_be_c;
		return getExtensionOfObject(ProcedureRelationId, state->func->fn_oid) ==
			   extension;
	}
	return false;
}
