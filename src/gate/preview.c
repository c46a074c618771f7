/*
 * preview.c
 *	  preview(): how many rows each held change of a proposal alters or refuses.
 *
 * A count that may be too low is never given as zero. It is NULL, and the row's
 * note says why.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "util/compat.h"
#include "util/store.h"
#include "gate/hold.h"
#include "gate/preview.h"

/* The columns of schemaevo._proposal_to_preview(). */
enum
{
	PROPOSAL_STATE,
	PROPOSAL_STATEMENT,
	PROPOSAL_AUTHOR,
	PROPOSAL_SETTINGS,
	PROPOSAL_ORIGIN,
	PROPOSAL_IS_AUTHORS,
	PROPOSAL_SHOWS_LITERALS,
	PROPOSAL_OCCURRENCES
};

/* Those of schemaevo._changes_to_preview(). */
enum
{
	HELD_TABLE,
	HELD_COLUMN,
	HELD_CLASS,
	HELD_KIND,
	HELD_TARGET,
	HELD_OLD_TYPE,
	HELD_NEW_TYPE,
	HELD_OBSTACLE,
	HELD_DIGEST
};

/* Those of preview(). */
enum
{
	OUT_COLUMN,
	OUT_ALTERED,
	OUT_REFUSED,
	OUT_EXAMPLES,
	OUT_TABLE,
	OUT_CLASS,
	OUT_READ,
	OUT_NOTE,
	OUT_NATTS
};

PG_FUNCTION_INFO_V1(schemaevo_preview);

static bool
is(const char *value, const char *expected)
{
	return value != NULL && strcmp(value, expected) == 0;
}

static char **
read_proposal(const char *id)
{
	List *rows = store_query(
		"SELECT * FROM schemaevo._proposal_to_preview($1::bigint)", 1, id);

	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("proposal %s does not exist", id ? id : "NULL"),
				errhint("The view schemaevo.pending lists those that wait."));
	return linitial(rows);
}

static List *
mapping_of(List *changes)
{
	List *mapping = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		char **held = lfirst(cell);
		char **pair;

		if (!is(held[HELD_KIND], "mapping"))
			continue;
		pair = palloc(sizeof(char *) * 2);
		pair[0] = held[HELD_COLUMN];
		pair[1] = held[HELD_TARGET];
		mapping = lappend(mapping, pair);
	}
	return mapping;
}

/* Why none of a proposal's changes is tried, or NULL. */
static char *
proposal_obstacle(char **proposal)
{
	const char *state = proposal[PROPOSAL_STATE];

	if (is(state, "pending") || is(state, "approved"))
		return NULL;
	return psprintf("the proposal is %s", state);
}

static Preview
preview_of(char **proposal, List *changes)
{
	const char *is_authors = proposal[PROPOSAL_IS_AUTHORS];
	Preview preview = {.statement = proposal[PROPOSAL_STATEMENT],
					   .author = (Oid) store_text_id(proposal[PROPOSAL_AUTHOR]),
					   .settings = proposal[PROPOSAL_SETTINGS],
					   .mapping = mapping_of(changes),
					   .caller = GetUserId(),
					   .shows_literals =
						   is(proposal[PROPOSAL_SHOWS_LITERALS], "t")};

	/*
	 * Where that is not known, it is for those with the role's rights to try.
	 */
	preview.is_from_another_role =
		is_authors ? is(is_authors, "f") :
					 !compat_can_set_role(preview.caller, preview.author);
	return preview;
}

static bool
names_missing_object(int code)
{
	return code == ERRCODE_UNDEFINED_OBJECT ||
		   code == ERRCODE_UNDEFINED_FUNCTION ||
		   code == ERRCODE_UNDEFINED_COLUMN ||
		   code == ERRCODE_UNDEFINED_TABLE || code == ERRCODE_UNDEFINED_SCHEMA;
}

/*
 * Planning a table sets "withheld" before any expression is evaluated. An error
 * from before that can quote only the statement, unless a function raised it.
 */
static bool
may_show_error(const Finding *finding, const ErrorData *error)
{
	const Preview *preview = finding->preview;

	if (finding->withheld != NULL)
		return false;
	if (finding->rows > 0)
		return true;
	return error->context == NULL ?
			   preview->shows_literals :
			   compat_can_set_role(preview->caller, preview->author);
}

static char *
describe_error(const Finding *finding, const ErrorData *error)
{
	char *cause = may_show_error(finding, error) ?
					  error->message :
					  psprintf("error %s", unpack_sql_state(error->sqlerrcode));

	if (error->sqlerrcode == ERRCODE_READ_ONLY_SQL_TRANSACTION)
		return psprintf("it has side effects (%s)", cause);
	if (names_missing_object(error->sqlerrcode))
		return psprintf("it needs something that does not exist yet (%s)",
						cause);
	return psprintf("trying it failed (%s)", cause);
}

static void
count_rows(Finding *finding, char **held)
{
	ErrorData *error;

	finding->kind = is(held[HELD_KIND], "key")	   ? FINDING_KEY :
					is(held[HELD_KIND], "mapping") ? FINDING_MAPPING :
													 FINDING_CONVERSION;
	finding->table_name = held[HELD_TABLE];
	finding->column = finding->kind == FINDING_KEY ? NULL : held[HELD_COLUMN];
	finding->target = held[HELD_TARGET];
	finding->old_type = held[HELD_OLD_TYPE];
	finding->new_type = held[HELD_NEW_TYPE];
	finding->digest = held[HELD_DIGEST];

	error = preview_confine(finding->preview, preview_count, finding);
	if (error != NULL && finding->obstacle == NULL)
		finding->obstacle = describe_error(finding, error);
	if (finding->unchecked == NULL && finding->altered + finding->refused > 0)
		finding->unchecked = finding->unchecked_if_altered;
}

static void
add_remark(StringInfo note, const char *remark)
{
	appendStringInfo(note, "%s%s", note->len > 0 ? "; " : "", remark);
}

/* NULL if there is nothing to say. */
static char *
note_on(const Finding *finding, char **proposal)
{
	StringInfoData note;

	if (finding->obstacle != NULL)
		return psprintf("not counted: %s", finding->obstacle);
	initStringInfo(&note);
	if (!is(proposal[PROPOSAL_ORIGIN], ORIGIN_ALONE))
		add_remark(
			&note,
			"counted on today's rows, without the earlier statements of its migration");
	if (proposal[PROPOSAL_OCCURRENCES] != NULL)
		add_remark(&note, psprintf("counted for the first of %s occurrences",
								   proposal[PROPOSAL_OCCURRENCES]));
	if (finding->kind == FINDING_MAPPING)
		add_remark(&note,
				   psprintf("for the mapping to \"%s\"", finding->target));
	if (finding->unchecked != NULL)
		add_remark(&note, psprintf("%s is not checked, and may refuse rows",
								   finding->unchecked));
	if (finding->withheld != NULL)
		add_remark(&note,
				   psprintf("no examples, because %s", finding->withheld));
	return note.len > 0 ? note.data : NULL;
}

static void
put_finding(ReturnSetInfo *result, const Finding *finding, char **proposal,
			char **held)
{
	bool is_counted = finding->obstacle == NULL;
	char *examples = is_counted ? example_array(finding) : NULL;
	char *texts[OUT_NATTS] = {
		[OUT_COLUMN] = held[HELD_COLUMN],		 [OUT_EXAMPLES] = examples,
		[OUT_TABLE] = held[HELD_TABLE],			 [OUT_CLASS] = held[HELD_CLASS],
		[OUT_NOTE] = note_on(finding, proposal),
	};

	if (is_counted)
	{
		texts[OUT_READ] = psprintf(INT64_FORMAT, finding->rows);
		texts[OUT_ALTERED] = psprintf(INT64_FORMAT, finding->altered);
		if (finding->refused > 0 || finding->unchecked == NULL)
			texts[OUT_REFUSED] = psprintf(INT64_FORMAT, finding->refused);
	}
	tuplestore_puttuple(result->setResult,
						BuildTupleFromCStrings(
							TupleDescGetAttInMetadata(result->setDesc), texts));
}

/* preview(proposal_id bigint) returns a set of rows */
Datum
schemaevo_preview(PG_FUNCTION_ARGS)
{
	char *id =
		PG_ARGISNULL(0) ? NULL : psprintf(INT64_FORMAT, PG_GETARG_INT64(0));
	char **proposal = read_proposal(id);
	List *changes = store_query(
		"SELECT * FROM schemaevo._changes_to_preview($1::bigint)", 1, id);
	Preview preview = preview_of(proposal, changes);
	char *obstacle = proposal_obstacle(proposal);
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "schemaevo preview", ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, changes)
	{
		char **held = lfirst(cell);
		Finding finding = {
			.preview = &preview,
			.context = context,
			.obstacle = held[HELD_OBSTACLE] ? held[HELD_OBSTACLE] : obstacle};
		MemoryContext old = MemoryContextSwitchTo(context);

		if (finding.obstacle == NULL)
			count_rows(&finding, held);
		put_finding((ReturnSetInfo *) fcinfo->resultinfo, &finding, proposal,
					held);
		MemoryContextSwitchTo(old);
		MemoryContextReset(context);
	}
	MemoryContextDelete(context);
	return (Datum) 0;
}
