/*
 * listener.c
 *	  The one list of listeners.
 */
#include "postgres.h"

#include "record/listener.h"

static const Listener *const *listeners = NULL;

/* Set the list, once, when the library is loaded. It ends with a NULL. */
void
listeners_register(const Listener *const *list)
{
	Assert(listeners == NULL);
	listeners = list;
}

/* That list, for listeners_tell(). */
const Listener *const *
listeners_all(void)
{
	Assert(listeners != NULL);
	return listeners;
}
