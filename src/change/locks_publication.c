/*
 * locks_publication.c
 *	  The locks on the tables that join or leave a publication.
 */
#include "postgres.h"

#include "catalog/pg_publication.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "util/compat.h"
#include "change/locks_internal.h"

/*
 * For a list of PublicationObjSpecs. A table's plain children come with it. It
 * takes the table's owner to add one, but not to drop one from "leaving".
 */
static void
add_tables(LockSet *set, List *objects, List *leaving)
{
	ListCell *cell;

	foreach(cell, objects)
	{
		PublicationObjSpec *object = lfirst(cell);
		Form_pg_class rel;

		if (object->pubobjtype != PUBLICATIONOBJ_TABLE)
			continue;
		rel = locks_find(object->pubtable->relation);
		if (rel == NULL)
			return;
		if (list_member_oid(leaving, rel->oid))
			lockset_add(set, rel->oid, ShareUpdateExclusiveLock);
		else
			(void) locks_add_as_owner(set, rel, ShareUpdateExclusiveLock);
		if (object->pubtable->relation->inh && rel->relkind == RELKIND_RELATION)
			lockset_add_tree(set, rel->oid, ShareUpdateExclusiveLock);
	}
}

/* Lists the locks of a CreatePublicationStmt. */
void
locks_create_publication(LockSet *set, Node *statement)
{
	CreatePublicationStmt *stmt = castNode(CreatePublicationStmt, statement);

	if (compat_database_aclcheck(MyDatabaseId, GetUserId(), ACL_CREATE) ==
			ACLCHECK_OK &&
		!OidIsValid(get_publication_oid(stmt->pubname, true)))
		add_tables(set, stmt->pubobjects, NIL);
}

/* Lists the locks of an AlterPublicationStmt. */
void
locks_alter_publication(LockSet *set, Node *statement)
{
	AlterPublicationStmt *stmt = castNode(AlterPublicationStmt, statement);
	HeapTuple tuple =
		SearchSysCacheCopy1(PUBLICATIONNAME, CStringGetDatum(stmt->pubname));
	Form_pg_publication publication;
	List *members;

	if (!HeapTupleIsValid(tuple) || stmt->pubobjects == NIL)
		return;
	publication = (Form_pg_publication) GETSTRUCT(tuple);
	if (!has_privs_of_role(GetUserId(), publication->pubowner) ||
		publication->puballtables)
		return;

	members = GetPublicationRelations(publication->oid, PUBLICATION_PART_ROOT);
	add_tables(set, stmt->pubobjects,
			   stmt->action == AP_DropObjects ? members : NIL);
	if (stmt->action == AP_SetObjects)
		lockset_add_all(set, members, ShareUpdateExclusiveLock);
}
