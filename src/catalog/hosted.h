/*
 * hosted.h
 *	  Tables that another extension makes or manages at run time.
 */
#ifndef SCHEMAEVO_HOSTED_H
#define SCHEMAEVO_HOSTED_H

#include "catalog/table.h"

extern Oid hosted_by(Oid namespace);
extern Oid hosted_taker(const Table *table);
extern Oid hosted_manager(const Table *table);
extern Oid hosted_manager_of_any(List *tables);

#endif /* SCHEMAEVO_HOSTED_H */
