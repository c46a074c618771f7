/*
 * maintain.h
 *	  How a later module adds to what CALL maintain() does.
 */
#ifndef SCHEMAEVO_MAINTAIN_H
#define SCHEMAEVO_MAINTAIN_H

/*
 * It is called in a memory context that outlives commits, with SPI connected
 * and not atomic. It reports its own failures as warnings.
 */
typedef void (*MaintainWork)(void);

extern void maintain_register(MaintainWork work);

#endif /* SCHEMAEVO_MAINTAIN_H */
