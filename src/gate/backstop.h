/*
 * backstop.h
 *	  Fails any statement that loses a governed value unforeseen.
 */
#ifndef SCHEMAEVO_BACKSTOP_H
#define SCHEMAEVO_BACKSTOP_H

extern void backstop_init(void);

#endif /* SCHEMAEVO_BACKSTOP_H */
