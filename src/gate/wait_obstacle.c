/*
 * wait_obstacle.c
 *	  Finds what a transaction would keep from others, were it to wait.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/pg_class.h"
#include "catalog/pg_largeobject.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lock.h"
#include "utils/rel.h"

#include "util/catalog_scan.h"
#include "util/store.h"
#include "gate/wait.h"

/* The modes from SHARE up. */
#define BLOCKING_MODES (~(LOCKBIT_ON(ShareLock) - 1))

/*
 * A relation as other transactions see it, even if this one has dropped it.
 * NULL if it is temporary, or this transaction's own making.
 */
static Form_pg_class
as_others_see(Oid relid)
{
	List *rows = catalog_scan_committed(RelationRelationId, ClassOidIndexId,
										Anum_pg_class_oid, relid);
	Form_pg_class form = rows ? lfirst_form(list_head(rows)) : NULL;

	return form && form->relpersistence != RELPERSISTENCE_TEMP ? form : NULL;
}

/*
 * Whether the transaction has written to a table that it has opened for that.
 * The statistics tell an UPDATE that found no row from one that did.
 */
static bool
has_written(Oid relid, bool counts_inserts)
{
	Relation rel = relation_open(relid, NoLock);
	bool is_counted = pgstat_should_count_relation(rel);
	bool found = !is_counted;

	for (PgStat_TableXactStatus *level = is_counted ? rel->pgstat_info->trans :
													  NULL;
		 level != NULL; level = level->upper)
		found |= level->tuples_updated > 0 || level->tuples_deleted > 0 ||
				 (counts_inserts && level->tuples_inserted > 0);
	relation_close(rel, NoLock);
	return found;
}

/* What the locks on a relation show that the transaction has done, or NULL. */
static const char *
deed_on(Oid relid, const FormData_pg_class *form, LOCKMASK held)
{
	bool has_xid = TransactionIdIsValid(GetTopTransactionIdIfAny());
	bool may_write = (held & LOCKBIT_ON(RowExclusiveLock)) != 0;

	if ((held & BLOCKING_MODES) != 0)
		return "holds a lock that blocks others on";
	if (form->relkind == RELKIND_FOREIGN_TABLE && may_write)
		return "has changed rows of";
	if (form->relkind != RELKIND_RELATION || !has_xid ||
		IsCatalogRelationOid(relid))
		return NULL;

	/*
	 * What is logged of a new table holds nobody up. But nobody could decide on
	 * a proposal that has not been committed.
	 */
	if (form->relnamespace == store_namespace())
		return may_write &&
					   has_written(relid, relid == store_relid("_proposal")) ?
				   "has changed rows of" :
				   NULL;
	if (may_write && has_written(relid, true))
		return "has changed rows of";
	return (held & LOCKBIT_ON(RowShareLock)) != 0 ? "has locked rows of" : NULL;
}

/*
 * A GRANT takes no lock. But whoever comes next to that row of pg_class waits
 * for it, and may hold the table's lock meanwhile. Large objects are users'
 * rows.
 */
static char *
obstacle_in_catalogs(void)
{
	static const Oid catalogs[] = {RelationRelationId, AttributeRelationId,
								   LargeObjectRelationId};
	char *obstacle = NULL;

	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return NULL;
	for (size_t i = 0; i < lengthof(catalogs) && obstacle == NULL; i++)
	{
		Relation rel = relation_open(catalogs[i], AccessShareLock);

		if (has_written(catalogs[i], false) && catalog_has_replaced_rows(rel))
			obstacle = psprintf("its transaction has changed rows of \"%s\"",
								RelationGetRelationName(rel));
		relation_close(rel, AccessShareLock);
	}
	return obstacle;
}

/* Lower is a better thing to name: a user's table, and then what is ours. */
static int
rank_of(const FormData_pg_class *form)
{
	return (form->relkind == RELKIND_RELATION ||
					form->relkind == RELKIND_PARTITIONED_TABLE ?
				0 :
				1) +
		   (form->relnamespace == store_namespace() ? 2 : 0);
}

/*
 * Why the present transaction must not wait for a person, as a clause, or NULL
 * if it may.
 */
char *
wait_obstacle(void)
{
	LockData *locks = GetLockStatusData();
	char *obstacle = NULL;
	int best = PG_INT32_MAX;

	for (int i = 0; i < locks->nelements && best > 0; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];
		Oid relid = lock->locktag.locktag_field2;
		Form_pg_class form;
		const char *deed;

		if (lock->pid != MyProcPid ||
			lock->locktag.locktag_type != LOCKTAG_RELATION ||
			lock->holdMask == LOCKBIT_ON(AccessShareLock) ||
			(form = as_others_see(relid)) == NULL || rank_of(form) >= best ||
			(deed = deed_on(relid, form, lock->holdMask)) == NULL)
			continue;
		best = rank_of(form);
		obstacle =
			psprintf("its transaction %s \"%s\"", deed, NameStr(form->relname));
	}
	return obstacle ? obstacle : obstacle_in_catalogs();
}
