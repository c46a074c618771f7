/*
 * publication.h
 *	  Publications and subscriptions, and which tables they carry.
 */
#ifndef SCHEMAEVO_PUBLICATION_H
#define SCHEMAEVO_PUBLICATION_H

#include "catalog/table.h"

/* A table that a publication names. */
typedef struct ListedTable
{
	Oid relid;
	List *attnums; /* its column list, or NIL for all columns */
	Node *filter; /* its WHERE, resolved if it is from the catalog; or NULL */
} ListedTable;

typedef struct PublicationDef
{
	char *name;
	Oid owner;
	bool all_tables;
	bool via_root; /* publish_via_partition_root */
	bool is_pipeline; /* given to publish() */

	/*
	 * The OID under which the catalog has its members, which can be many. If
	 * that is invalid, these lists have them.
	 */
	Oid stored;
	List *schemas; /* OIDs */
	List *tables; /* ListedTables */
} PublicationDef;

/* Says whether the publication with a name has been given to publish(). */
typedef bool (*PipelineHook)(const char *publication);

extern PipelineHook pipeline_hook;

extern List *publication_read_all(void);
extern List *publication_list(void);
extern PublicationDef *publication_named(List *publications, const char *name);
extern PublicationDef *publication_after(List *publications,
										 const Node *statement, Oid role);
extern bool publication_carries(const PublicationDef *publication,
								const Table *table, const char *column);
extern Node *publication_row_filter(const PublicationDef *publication,
									const Table *table);
extern List *publication_joining(const Node *statement);
extern bool publication_is_received(const Table *table);

#endif /* SCHEMAEVO_PUBLICATION_H */
