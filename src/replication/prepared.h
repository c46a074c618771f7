/*
 * prepared.h
 *	  Gets a subscription past a prepared transaction of its own.
 */
#ifndef SCHEMAEVO_PREPARED_H
#define SCHEMAEVO_PREPARED_H

extern void prepared_watch(void);

#endif /* SCHEMAEVO_PREPARED_H */
