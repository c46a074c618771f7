/*
 * order.h
 *	  The order in which migrations run, as their names give it.
 */
#ifndef CLIENT_ORDER_H
#define CLIENT_ORDER_H

extern const char *order_flyway_version(const char *name, char kind);
extern const char *order_key(const char *path);
extern int order_compare(const char *left, const char *right);
extern bool order_has_version(const char *name, const char *version);

#endif /* CLIENT_ORDER_H */
