/*
 * init.c
 *	  Set-up of this part when the library is loaded.
 */
#include "postgres.h"

#include "replication/replication.h"
#include "util/settings.h"

void
replication_init(void)
{
	send_init();
	watch_init();
}
