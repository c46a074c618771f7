/*
 * form.h
 *	  The forms in which the vault holds a type's values.
 */
#ifndef SCHEMAEVO_FORM_H
#define SCHEMAEVO_FORM_H

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "kept/chunk.h"

typedef struct ValueForm
{
	Oid type; /* under any domains */
	int32 typmod;
	Oid written_as; /* the type whose text is stored */
	bool is_number; /* an integer or a numeric */
	bool names_objects; /* it has a reg* type in it */
	bool is_local; /* its binary form is good in one database only */
	bool by_value;
	int16 length;
	StringInfoData signature;
	List *inexact; /* the InexactTypes inside it */
	Oid io_parameter;
	FmgrInfo output;
	FmgrInfo exact_output;
	FmgrInfo input;
} ValueForm;

extern ValueForm *form_of(Oid type, int32 typmod);
extern Field form_text(ValueForm *form, Datum value, bool isnull);
extern void form_write(ValueForm *form, Datum value, bool isnull, Field *text,
					   Field *binary);
extern Datum form_read(ValueForm *form, Field text, Field binary);
extern Field form_trim_number(Field text);
extern bool form_same(Field a, Field b);

#endif /* SCHEMAEVO_FORM_H */
