/*
 * deferred_layout.c
 *	  Reads a dropped column and its key from a row, as they were at the drop.
 *
 * The catalog no longer says how. A drop clears the column's type and its
 * missing value, and later DDL may change the key, or drop an enum. So all that
 * is noted beforehand, in a RowLayout. Like the rows, its stored form is good
 * for one major version on one platform.
 *
 * The fields of a layout are the column, and then those of the key.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/transam.h"
#include "catalog/pg_enum.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "util/catalog_scan.h"
#include "util/compat.h"
#include "util/names.h"
#include "catalog/copying.h"
#include "kept/deferred_internal.h"
#include "kept/form.h"

typedef struct Label
{
	Oid oid; /* first, for oid_cmp() */
	NameData name;
} Label;

typedef struct LayoutField
{
	AttrNumber attnum; /* 0 for tableoid, which is only a missing value */
	Oid type; /* under any domains; text or text[] for labels */
	int32 typmod;
	bool has_labels; /* it is an enum, or an array of one */
	bool by_value;
	int16 length;
} LayoutField;

struct RowLayout
{
	TupleDesc desc; /* up to the last of the fields */
	int nfields;
	LayoutField *fields;
	NullableDatum *missing; /* for a row that is older than the field */
	int nlabels;
	Label *labels; /* of all the enums, in the order of their OIDs */
	StringInfoData signature; /* of the column's ValueForm */

	/* The rest is not stored. */
	Datum *values; /* of all the attributes */
	bool *nulls;
	NullableDatum *row; /* the fields of the row that was loaded last */
	ValueForm **forms; /* NULL until a row is written */
	KeptValue value;
	MemoryContext context;
};

static RowLayout *
make_layout(int nfields)
{
	RowLayout *layout = palloc0(sizeof(RowLayout));

	layout->nfields = nfields;
	layout->fields = palloc0(sizeof(LayoutField) * nfields);
	layout->missing = palloc0(sizeof(NullableDatum) * nfields);
	layout->row = palloc0(sizeof(NullableDatum) * nfields);
	layout->labels = palloc(0);
	layout->context = CurrentMemoryContext;
	return layout;
}

static void
add_labels(RowLayout *layout, Oid type)
{
	List *rows = catalog_scan(EnumRelationId, EnumTypIdLabelIndexId,
							  Anum_pg_enum_enumtypid, type);
	ListCell *cell;

	layout->labels = repalloc(
		layout->labels, sizeof(Label) * (layout->nlabels + list_length(rows)));
	foreach(cell, rows)
	{
		Form_pg_enum row = lfirst_form(cell);

		layout->labels[layout->nlabels++] = (Label){row->oid, row->enumlabel};
	}
	qsort(layout->labels, layout->nlabels, sizeof(Label), oid_cmp);
}

/* Adds the types and functions that can be dropped, and that writing needs. */
static void
add_uses(List **uses, Oid type)
{
	List *types = copying_types_in(type);
	ListCell *cell;

	foreach(cell, types)
	{
		Oid output;
		bool is_varlena;

		if (lfirst_oid(cell) < FirstUnpinnedObjectId)
			continue;
		getTypeOutputInfo(lfirst_oid(cell), &output, &is_varlena);
		*uses = lappend_oid(lappend_oid(*uses, lfirst_oid(cell)), output);
	}
}

/* Tools drop an enum right after its column, so that must not need a copy. */
static void
set_type(RowLayout *layout, LayoutField *field, Form_pg_attribute attribute,
		 List **uses)
{
	Oid element;

	field->typmod = attribute->atttypmod;
	field->type = getBaseTypeAndTypmod(attribute->atttypid, &field->typmod);
	element = get_element_type(field->type);
	if (OidIsValid(element) && type_is_enum(getBaseType(element)))
	{
		add_labels(layout, getBaseType(element));
		field->type = TEXTARRAYOID;
		field->has_labels = true;
	}
	else if (type_is_enum(field->type))
	{
		add_labels(layout, field->type);
		field->type = TEXTOID;
		field->has_labels = true;
	}
	else
		add_uses(uses, field->type);
}

/*
 * The layout of a column that is still there, with the names of its key. It is
 * only for row_layout_serialize(). Adds the OIDs of what it needs to *uses.
 */
RowLayout *
row_layout_of(Relation rel, const char *column, List *key, List **uses)
{
	List *names = lcons(unconstify(char *, column), list_copy(key));
	RowLayout *layout = make_layout(list_length(names));
	TupleDesc desc = RelationGetDescr(rel);
	int natts = 0;

	for (int i = 0; i < layout->nfields; i++)
	{
		AttrNumber attnum =
			get_attnum(RelationGetRelid(rel), list_nth(names, i));
		LayoutField *field = &layout->fields[i];
		NullableDatum *missing = &layout->missing[i];

		if (attnum > 0)
		{
			Form_pg_attribute attribute = TupleDescAttr(desc, attnum - 1);

			field->attnum = attnum;
			field->by_value = attribute->attbyval;
			field->length = attribute->attlen;
			set_type(layout, field, attribute, uses);
			missing->value = getmissingattr(desc, attnum, &missing->isnull);
			natts = Max(natts, attnum);
		}
		else if (attnum == TableOidAttributeNumber)
		{
			field->type = TEXTOID;
			field->typmod = field->length = -1;
			missing->value =
				CStringGetTextDatum(names_of_relation(RelationGetRelid(rel)));
		}
		else
			elog(ERROR, "relation %u has no column \"%s\"",
				 RelationGetRelid(rel), (char *) list_nth(names, i));
	}

	/* The values have not passed a constraint that a domain gets later. */
	layout->signature =
		form_of(layout->fields[0].type, layout->fields[0].typmod)->signature;
	layout->desc = CreateTemplateTupleDesc(natts);
	for (int i = 1; i <= natts; i++)
		TupleDescCopyEntry(layout->desc, (AttrNumber) i, desc, (AttrNumber) i);
	return layout;
}

static void
put(StringInfo out, const void *data, Size size)
{
	appendBinaryStringInfoNT(out, data, (int) size);
}

static void
get(char **next, void *data, Size size)
{
	memcpy(data, *next, size);
	*next += size;
}

/* Values that are stored out of line go with their row, so they are fetched. */
static void
put_fields(StringInfo out, const RowLayout *layout, const NullableDatum *row)
{
	for (int i = 0; i < layout->nfields; i++)
	{
		const LayoutField *field = &layout->fields[i];
		Datum value = row[i].value;
		Size size;
		char *next;

		if (!row[i].isnull && field->length == -1)
			value = PointerGetDatum(detoast_external_attr(
				(struct varlena *) DatumGetPointer(value)));
		size = datumEstimateSpace(value, row[i].isnull, field->by_value,
								  field->length);
		enlargeStringInfo(out, (int) size);
		next = out->data + out->len;
		datumSerialize(value, row[i].isnull, field->by_value, field->length,
					   &next);
		out->len += (int) size;
	}
}

static void
get_fields(char **next, const RowLayout *layout, NullableDatum *row)
{
	for (int i = 0; i < layout->nfields; i++)
		row[i].value = datumRestore(next, &row[i].isnull);
}

static StringInfo
begin_bytea(void)
{
	StringInfo out = makeStringInfo();

	appendStringInfoSpaces(out, VARHDRSZ);
	return out;
}

static bytea *
end_bytea(StringInfo out)
{
	SET_VARSIZE(out->data, out->len);
	return (bytea *) out->data;
}

/* The stored form of a layout. */
bytea *
row_layout_serialize(const RowLayout *layout)
{
	StringInfo out = begin_bytea();

	put(out, &layout->nfields, sizeof(int));
	put(out, layout->fields, sizeof(LayoutField) * layout->nfields);
	put_fields(out, layout, layout->missing);
	put(out, &layout->nlabels, sizeof(int));
	put(out, layout->labels, sizeof(Label) * layout->nlabels);
	put(out, &layout->signature.len, sizeof(int));
	put(out, layout->signature.data, layout->signature.len);
	put(out, &layout->desc->natts, sizeof(int));
	for (int i = 0; i < layout->desc->natts; i++)
		put(out, TupleDescAttr(layout->desc, i), ATTRIBUTE_FIXED_PART_SIZE);
	return end_bytea(out);
}

/* The reverse, which gives a layout that can load rows. */
RowLayout *
row_layout_restore(const bytea *stored)
{
	char *next = VARDATA_ANY(unconstify(bytea *, stored));
	RowLayout *layout;
	Form_pg_attribute *attributes;
	int count;

	get(&next, &count, sizeof(int));
	layout = make_layout(count);
	get(&next, layout->fields, sizeof(LayoutField) * count);
	get_fields(&next, layout, layout->missing);
	get(&next, &layout->nlabels, sizeof(int));
	layout->labels = palloc(sizeof(Label) * layout->nlabels);
	get(&next, layout->labels, sizeof(Label) * layout->nlabels);
	get(&next, &count, sizeof(int));
	initStringInfo(&layout->signature);
	put(&layout->signature, next, count);
	next += count;

	get(&next, &count, sizeof(int));
	attributes = palloc(sizeof(Form_pg_attribute) * count);
	for (int i = 0; i < count; i++)
	{
		attributes[i] = palloc(sizeof(FormData_pg_attribute));
		get(&next, attributes[i], ATTRIBUTE_FIXED_PART_SIZE);
	}
	layout->desc = CreateTupleDesc(count, attributes);
	layout->values = palloc(sizeof(Datum) * count);
	layout->nulls = palloc(sizeof(bool) * count);
	return layout;
}

/*
 * Take the fields from a row of the table, which must stay where it is while
 * they are used. Returns whether it has a value in the dropped column.
 */
bool
row_layout_load(RowLayout *layout, HeapTuple tuple)
{
	int stored = HeapTupleHeaderGetNatts(tuple->t_data);

	heap_deform_tuple(tuple, layout->desc, layout->values, layout->nulls);
	for (int i = 0; i < layout->nfields; i++)
	{
		AttrNumber attnum = layout->fields[i].attnum;

		if (attnum == 0 || attnum > stored)
			layout->row[i] = layout->missing[i];
		else
			layout->row[i] = (NullableDatum){layout->values[attnum - 1],
											 layout->nulls[attnum - 1]};
	}
	return !layout->row[0].isnull;
}

/* The loaded fields, in a form that outlives their row. */
bytea *
row_layout_save(const RowLayout *layout)
{
	StringInfo out = begin_bytea();

	put_fields(out, layout, layout->row);
	return end_bytea(out);
}

/* Take the fields from what that returned. */
void
row_layout_load_saved(RowLayout *layout, const bytea *saved)
{
	char *next = VARDATA_ANY(unconstify(bytea *, saved));

	get_fields(&next, layout, layout->row);
}

/* The bytes that the loaded fields take once they are decompressed. */
Size
row_layout_raw_size(const RowLayout *layout)
{
	Size size = 0;

	for (int i = 0; i < layout->nfields; i++)
		if (layout->fields[i].length == -1 && !layout->row[i].isnull)
			size += toast_raw_datum_size(layout->row[i].value);
	return size;
}

static Datum
label_of(const RowLayout *layout, Datum value)
{
	Oid oid = DatumGetObjectId(value);
	Label *label =
		bsearch(&oid, layout->labels, layout->nlabels, sizeof(Label), oid_cmp);

	if (label == NULL)
		elog(ERROR, "invalid internal value for enum: %u", oid);
	return CStringGetTextDatum(NameStr(label->name));
}

static Datum
labels_of(const RowLayout *layout, Datum value)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(array, ARR_ELEMTYPE(array), sizeof(Oid), true,
					  TYPALIGN_INT, &elements, &nulls, &count);
	for (int i = 0; i < count; i++)
		if (!nulls[i])
			elements[i] = label_of(layout, elements[i]);
	return PointerGetDatum(construct_md_array(
		elements, nulls, ARR_NDIM(array), ARR_DIMS(array), ARR_LBOUND(array),
		TEXTOID, -1, false, TYPALIGN_INT));
}

/* A loaded field, as a value of the field's "type". */
static Datum
field_value(const RowLayout *layout, int i)
{
	if (layout->row[i].isnull || !layout->fields[i].has_labels)
		return layout->row[i].value;
	return layout->fields[i].type == TEXTOID ?
			   label_of(layout, layout->row[i].value) :
			   labels_of(layout, layout->row[i].value);
}

static void
prepare_writing(RowLayout *layout)
{
	MemoryContext old = MemoryContextSwitchTo(layout->context);

	layout->forms = palloc(sizeof(ValueForm *) * layout->nfields);
	for (int i = 0; i < layout->nfields; i++)
		layout->forms[i] =
			form_of(layout->fields[i].type, layout->fields[i].typmod);
	layout->forms[0]->signature = layout->signature;
	layout->value.nfields = FIELD_KEY + layout->nfields - 1;
	layout->value.fields = palloc0(sizeof(Field) * layout->value.nfields);
	MemoryContextSwitchTo(old);
}

/*
 * The loaded fields as the vault holds them, good until the next call. It has
 * no ordinal yet. Call it under scan_enter_text_settings().
 */
KeptValue *
row_layout_write(RowLayout *layout)
{
	Field *fields;

	if (layout->forms == NULL)
		prepare_writing(layout);
	fields = layout->value.fields;
	form_write(layout->forms[0], field_value(layout, 0), false,
			   &fields[FIELD_OLD], &fields[FIELD_BINARY]);
	for (int i = 1; i < layout->nfields; i++)
		fields[FIELD_KEY + i - 1] = form_text(
			layout->forms[i], field_value(layout, i), layout->row[i].isnull);
	return &layout->value;
}
