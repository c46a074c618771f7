/*
 * init.c
 *	  Set-up of this part when the library is loaded.
 */
#include "postgres.h"

#include "util/settings.h"

void
downstream_init(void)
{
}
