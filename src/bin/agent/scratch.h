/*
 * scratch.h
 *	  The agent's private folder, which goes when it exits.
 */
#ifndef AGENT_SCRATCH_H
#define AGENT_SCRATCH_H

extern void scratch_init(void);
extern const char *scratch_name(void);
extern char *scratch_lasting_path(const char *name);
extern char *scratch_path(const char *name);
extern char *scratch_path_of_other(const char *other, const char *name);
extern void scratch_clear_job(void);
extern void scratch_remove(const char *path);

#endif /* AGENT_SCRATCH_H */
