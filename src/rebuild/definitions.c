/*
 * definitions.c
 *	  Locks the objects in a cascade, reads their definitions, and drops them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "util/lock.h"
#include "util/store.h"
#include "rebuild/definitions.h"

/* List the locks that dropping a Cascade's views will take. A LockLister. */
void
definitions_list_locks(LockSet *set, void *cascade)
{
	List *objects = ((Cascade *) cascade)->objects;

	for (int i = list_length(objects) - 1; i >= 0; i--)
	{
		ObjectAddress *address =
			&((DoomedObject *) list_nth(objects, i))->address;
		char relkind = address->classId == RelationRelationId ?
						   get_rel_relkind(address->objectId) :
						   '\0';

		if (relkind == RELKIND_VIEW || relkind == RELKIND_MATVIEW)
			lockset_add(set, address->objectId, AccessExclusiveLock);
	}
}

/*
 * Take them, so that nobody replaces a view or builds on it after it has been
 * read. Returns whether any lock is new. If so, somebody may have done that
 * already, and the cascade must be worked out again.
 */
bool
definitions_lock(Cascade *cascade)
{
	List *held = NIL;

	return lock_all(definitions_list_locks, cascade, &held);
}

/*
 * The steps that re-create some objects, as a JSON array. "objects" comes from
 * order_objects(), and "reader" names the SQL function that makes steps of it.
 * Fails if the transaction's snapshot has other definitions than the latest.
 */
char *
definitions_read(const char *reader, const char *objects)
{
	char *steps =
		store_value(psprintf("SELECT %s($1::jsonb)", reader), 1, objects);

	if (IsolationUsesXactSnapshot())
		store_query(
			"SELECT schemaevo._check_snapshot($1::regproc, $2::jsonb, $3::jsonb)",
			3, reader, objects, steps);
	return steps;
}

/*
 * A NOT NULL constraint is also a flag on its column, and an inherited one is
 * counted by its parent's. Only ALTER TABLE removes those cleanly. A parent's
 * CHECK has to stay until its children have left, or they would go on counting.
 */
static bool
needs_alter_table(const Cascade *cascade, Oid constraint)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	Form_pg_constraint form;
	bool result;

	if (!HeapTupleIsValid(tuple))
		return true;
	form = (Form_pg_constraint) GETSTRUCT(tuple);
	result =
		OidIsValid(form->conrelid) &&
		(compat_is_not_null(form->contype) ||
		 ((form->coninhcount > 0 ||
		   (form->contype == CONSTRAINT_CHECK &&
			find_inheritance_children(form->conrelid, NoLock) != NIL)) &&
		  cascade_reaches(cascade, RelationRelationId, form->conrelid, 0)));
	ReleaseSysCache(tuple);
	return result;
}

/* To pg_depend a TOAST index is no part of its table, but values need it. */
static bool
is_toast(const ObjectAddress *address)
{
	return address->classId == RelationRelationId &&
		   IsToastNamespace(get_rel_namespace(address->objectId));
}

/*
 * Drop a cascade's objects, if need be but for its roots. Constraints that
 * only ALTER TABLE can drop are left to the caller. The backstop watches over
 * this as over a user's own drop.
 */
void
definitions_drop(const Cascade *cascade, bool with_roots)
{
	ObjectAddresses *doomed = new_object_addresses();
	ListCell *cell;

	foreach(cell, cascade->objects)
	{
		DoomedObject *object = lfirst(cell);
		ObjectAddress *address = &object->address;

		if (object->has_owner || (object->is_root && !with_roots) ||
			is_toast(address) ||
			(address->classId == ConstraintRelationId &&
			 needs_alter_table(cascade, address->objectId)))
			continue;
		add_exact_object_address(address, doomed);
	}
	performMultipleDeletions(doomed, DROP_CASCADE, PERFORM_DELETION_QUIETLY);
	free_object_addresses(doomed);
	CommandCounterIncrement();
}
