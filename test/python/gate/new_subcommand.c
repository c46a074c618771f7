/*
 * new_subcommand.c
 *	  An event trigger that stands in for a later server's grammar.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/event_trigger.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "utils/memutils.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(new_subcommand);

/*
 * Turns ALTER COLUMN number SET STATISTICS n into a subcommand that the server
 * can run but no statement can spell. It sets that column's default to n.
 */
Datum
new_subcommand(PG_FUNCTION_ARGS)
{
	Node *statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	AlterTableCmd *cmd = linitial(castNode(AlterTableStmt, statement)->cmds);
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(cmd));

	cmd->subtype = AT_CookedColumnDefault;
	cmd->def = (Node *) makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
								  Int32GetDatum(intVal(cmd->def)), false, true);
	MemoryContextSwitchTo(old);
	PG_RETURN_VOID();
}
