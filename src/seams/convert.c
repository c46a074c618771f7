/*
 * convert.c
 *	  Carries what a seam's rows hold through a change of the column's type.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"

#include "util/attempt.h"
#include "util/role.h"
#include "catalog/table.h"
#include "seams/survey.h"
#include "seams/upkeep.h"

typedef struct Evaluation
{
	Seam *seam;
	const char *query;
} Evaluation;

/* The conversion, over a row that has nothing but this column. */
static char *
conversion_query(const Seam *seam, const Change *change)
{
	const char *column = quote_identifier(change->column);

	return psprintf(
		"SELECT CAST((%s) AS %s) FROM (SELECT CAST(%s AS %s) AS %s) AS %s",
		change->using_sql ? change->using_sql : column, change->new_type,
		seam->stand_in ? quote_literal_cstr(seam->stand_in) : "NULL",
		change->old_type, column, quote_identifier(change->table->name));
}

static bool
is_volatile(SPIPlanPtr plan)
{
	CachedPlanSource *source = linitial(SPI_plan_get_plan_sources(plan));

	return contain_volatile_functions(linitial(source->query_list));
}

/* As the user who has just run the same expression over every row. */
static void
evaluate(void *argument)
{
	Evaluation *evaluation = argument;
	Seam *seam = evaluation->seam;
	MemoryContext context = CurrentMemoryContext;
	SPIPlanPtr plan;

	role_enter(GetUserId(), role_settings());
	SPI_connect();
	plan = SPI_prepare(evaluation->query, 0, NULL);
	if (!is_volatile(plan) &&
		SPI_execute_plan(plan, NULL, NULL, false, 0) == SPI_OK_SELECT &&
		SPI_processed == 1)
	{
		TupleDesc desc = SPI_tuptable->tupdesc;
		bool isnull;
		Datum value = SPI_getbinval(SPI_tuptable->vals[0], desc, 1, &isnull);

		seam->stand_in =
			isnull ? NULL :
					 MemoryContextStrdup(
						 context, survey_text(value, SPI_gettypeid(desc, 1)));
		seam->holds = isnull ? HOLDS_NULL : HOLDS_STAND_IN;
	}
	SPI_finish();
	role_leave();
}

/*
 * Works out what a change of type made of the NULL or the stand-in that the old
 * rows held, or else marks the seam as holding unknown values.
 */
void
seams_convert(Seam *seam, const Change *change)
{
	Evaluation evaluation = {.seam = seam};

	Assert(seam->holds == HOLDS_NULL || seam->holds == HOLDS_STAND_IN);
	if (seam->holds == HOLDS_NULL && change->using_sql == NULL)
		return;
	evaluation.query = conversion_query(seam, change);
	seam->holds = HOLDS_UNKNOWN;
	seam->stand_in = NULL;

	/* It fails if USING reads another column, which must not fail the DDL. */
	(void) attempt_and_undo(evaluate, &evaluation);
}
