/*
 * init.c
 *	  Set-up of this part when the library is loaded.
 */
#include "postgres.h"

#include "schemaevo.h"

void
downstream_init(void)
{
}
