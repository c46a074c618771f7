/*
 * way_back.h
 *	  Undoes a conversion for the rows that have no kept value.
 */
#ifndef SCHEMAEVO_WAY_BACK_H
#define SCHEMAEVO_WAY_BACK_H

#include "access/htup.h"
#include "utils/jsonb.h"
#include "utils/relcache.h"

#include "util/attempt.h"
#include "catalog/table.h"
#include "kept/form.h"

/* A conversion to undo. */
typedef struct Reversal
{
	Table *table;
	char *column;
	TypeRef old_type; /* before the conversion */
	TypeRef new_type; /* after it */
	TypeRef present_type; /* which may have been widened since */
	TypeRef final_type; /* the old one, or else the present one */
	Jsonb *conversion; /* as in _kept; NULL if 0.1.0 made the entry */
	bool converts_rows; /* or else they keep their values */
	char *expression; /* the admin's, or NULL */
	Oid admin;
	char *admin_settings;
} Reversal;

typedef struct WayBackRow
{
	ItemPointerData tid;
	HeapTuple tuple; /* NULL if the value is final already */
	NullableDatum value;
} WayBackRow;

typedef struct WayBack WayBack;

/* What has come of the rows so far. */
typedef struct WayBackResult
{
	int64 stranded; /* rows with no way back */
	bool alters_values; /* converting again would not give some row's value */
} WayBackResult;

extern bool way_back_is_certain(const ValueForm *from, const Field *old,
								const ValueForm *to, Field text, Field binary,
								bool is_same_number);
extern bool way_back_attempt(Attempt work, void *argument);
extern WayBack *way_back_begin(const Reversal *reversal);
extern Datum way_back_widen(WayBack *way, Datum old_value);
extern void way_back_open_table(WayBack *way, Relation rel);
extern void way_back_convert(WayBack *way, WayBackRow *rows, int count);
extern WayBackResult way_back_end(WayBack *way);

#endif /* SCHEMAEVO_WAY_BACK_H */
