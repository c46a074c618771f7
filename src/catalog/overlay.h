/*
 * overlay.h
 *	  The callbacks through which tables, types and dependencies are read.
 *
 * They normally read the server's catalog. While explain() works through a
 * script it installs an overlay, which answers as if the script's earlier
 * statements had run. The code that classifies a statement cannot tell the two
 * apart, so a script is judged by the very code that will gate it.
 *
 * An overlay may hand out OIDs and column numbers that the server does not
 * know. Code that can run under one must pass them only to these callbacks, or
 * to the functions of table.h, types.h and cascade.h, which are built on them.
 *
 * No callback locks the object that it is asked about, and none minds if that
 * object does not exist. What they return belongs to the caller.
 */
#ifndef SCHEMAEVO_OVERLAY_H
#define SCHEMAEVO_OVERLAY_H

#include "catalog/objectaddress.h"
#include "storage/lockdefs.h"
#include "utils/acl.h"

#include "catalog/conversion.h"
#include "catalog/indexes.h"
#include "catalog/publication.h"
#include "catalog/table.h"
#include "catalog/types.h"

typedef struct CatalogOverlay
{
	/* Names. These return InvalidOid for a name that is not in use. */
	Oid (*find_schema)(const char *name);
	Oid (*find_relation)(const RangeVar *name);
	Oid (*find_type_in)(Oid namespace, const char *name);
	Oid (*find_role)(const RoleSpec *spec);

	/* The OIDs of the relations that have a name, in any schema. */
	List *(*relations_named)(const char *name);

	/* The OIDs of the schemas that search_path names and the role may use. */
	List *(*search_path)(void);

	/* Names too, which raise the server's error if they are not in use. */
	Oid (*find_type)(const TypeName *name, int32 *typmod);
	Oid (*find_collation)(List *name);

	/*
	 * What a DROP names, other than a relation. Raises the server's error if
	 * the role may not drop it, or if it is missing and must not be.
	 */
	ObjectAddress (*find_to_drop)(ObjectType type, Node *name, bool missing_ok,
								  Oid role);

	/* Rights. */
	bool (*owns_schema)(Oid namespace, Oid role);
	bool (*may_create_in)(Oid namespace, Oid role);
	bool (*owns_type)(Oid type, Oid role);

	/* That of a schema, a relation or its column. Never NULL. */
	Acl *(*acl)(Oid classid, Oid oid, const char *column, Oid *owner);

	/* The same, without the changes of the present transaction. */
	Acl *(*committed_acl)(Oid classid, Oid oid, const char *column, Oid *owner);

	/* Relations of any kind. A Table or Column that does not exist is NULL. */
	Table *(*table)(Oid relid);
	bool (*is_new)(const Table *table); /* made in this transaction */
	char *(*former_name)(const Table *table); /* see table_former_name() */
	List *(*parents)(const Table *table); /* OIDs */
	List *(*children)(const Table *table); /* OIDs */
	List *(*columns)(const Table *table);
	Column *(*column_named)(const Table *table, const char *name);
	Column *(*column_at)(const Table *table, AttrNumber attnum);
	Oid (*column_default)(const Table *table, AttrNumber attnum); /* attrdef */
	List *(*constraints)(const Table *table); /* TableConstraints */

	/* A relreplident, and for REPLICA_IDENTITY_INDEX the index, if any. */
	char (*replica_identity)(const Table *table, Oid *index);

	/* The table that has an index as its replica identity, or InvalidOid. */
	Oid (*table_identified_by)(Oid index);

	/* The numbers of an index's key columns, with 0 for an expression. */
	List *(*index_columns)(Oid index);
	IndexShape *(*index_shape)(Oid index);

	/*
	 * The ANDed clauses of a check constraint, resolved. Some may be missing.
	 */
	List *(*check_clauses)(Oid constraint);

	/*
	 * Partitions. A key is a list of resolved expressions, or NIL if unknown.
	 */
	List *(*partition_key)(const Table *parent);
	PartitionBoundSpec *(*partition_bound)(const Table *partition);
	Oid (*default_partition)(const Table *parent);

	/*
	 * The strongest lock, from SHARE up, that the transaction has, or NoLock.
	 */
	LOCKMODE (*blocking_lock)(const Table *table);

	/* Retired columns: their names, and the OIDs of all tables with any. */
	List *(*retired_names)(const Table *table);
	List *(*tables_with_retired)(void);

	/* Whether a retired column came with a copied table, and has no values. */
	bool (*is_empty_copy)(const Table *table, const char *column);

	/*
	 * The NamedColumns that a view's column, or with NULL any of them, may show
	 * with the rights of the view's owner.
	 */
	List *(*view_reads)(const Table *view, const char *column);

	/* The PublicationDefs, in a new list. They may not be changed. */
	List *(*publications)(void);

	/* Types. */
	char *(*type_name)(Oid type, int32 typmod); /* as in TypeRef */
	TypeShape (*type_shape)(Oid type);
	bool (*domain_has_constraints)(Oid domain); /* of its own */
	DefaultKind (*domain_default)(Oid domain);
	bool (*enum_has_label)(Oid type, const char *label);
	bool (*is_binary_coercible)(Oid from, Oid to);

	/* The FunctionDefs of a name in any schema, without those of extensions. */
	List *(*functions_named)(const char *name);

	/* Raw expressions. These raise the server's errors for bad names. */
	bool (*default_is_volatile)(Node *raw);

	/*
	 * Whether a conversion's result can be cast to the new type. May set *sql
	 * to its expression, if that is more than a plain cast.
	 */
	bool (*resolve_conversion)(const Conversion *conversion, const Table *table,
							   AttrNumber attnum, char **sql);

	/*
	 * The pg_depend rows that refer to an object, and those by which it refers
	 * to others. With a sub-ID of 0 they include those of its columns.
	 */
	List *(*dependents)(const ObjectAddress *address);
	List *(*dependencies)(const ObjectAddress *address);

	/* As getObjectDescription() gives it. */
	char *(*describe)(const ObjectAddress *address);
} CatalogOverlay;

/*
 * The callbacks that read the server's catalog, for an overlay to fall back on.
 */
extern const CatalogOverlay real_catalog;

/* Those in use. Whoever changes this must put it back, on errors too. */
extern const CatalogOverlay *current_catalog;

#endif /* SCHEMAEVO_OVERLAY_H */
