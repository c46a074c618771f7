/*
 * unblock.h
 *	  Gets a subscription past an open transaction of its own.
 */
#ifndef SCHEMAEVO_UNBLOCK_H
#define SCHEMAEVO_UNBLOCK_H

extern void unblock_launch(void);

#endif /* SCHEMAEVO_UNBLOCK_H */
