/*
 * hooks.h
 *	  Connects the modules to the server, and to each other.
 */
#ifndef SCHEMAEVO_HOOKS_H
#define SCHEMAEVO_HOOKS_H

extern void hooks_init(void);

#endif /* SCHEMAEVO_HOOKS_H */
