/*
 * simulate_publication.c
 *	  Follows what a script does to publications.
 */
#include "postgres.h"

#include "explain/simulate.h"

/* The PublicationDefs as the script has left them so far, in a new list. */
List *
sketch_publications(void)
{
	return sketch->has_publications ? list_copy(sketch->publications) :
									  real_catalog.publications();
}

/* Takes one out of the sketch, and returns it. NULL if there is none. */
static PublicationDef *
take_out(const char *name)
{
	PublicationDef *publication;

	sketch->publications = sketch_publications();
	sketch->has_publications = true;
	publication = publication_named(sketch->publications, name);
	sketch->publications = list_delete_ptr(sketch->publications, publication);
	return publication;
}

/* Simulates a CreatePublicationStmt or an AlterPublicationStmt. */
void
simulate_publication(Node *statement)
{
	PublicationDef *publication =
		publication_after(sketch_publications(), statement, sketch->role);

	if (publication == NULL)
		return;
	(void) take_out(publication->name);
	sketch->publications = lappend(sketch->publications, publication);
}

/* Renames a publication, or with a NULL name drops it. */
void
simulate_move_publication(const char *name, const char *new_name)
{
	PublicationDef *publication = take_out(name);

	if (publication == NULL || new_name == NULL)
		return;
	publication->name = pstrdup(new_name);
	sketch->publications = lappend(sketch->publications, publication);
}
