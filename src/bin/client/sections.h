/*
 * sections.h
 *	  Obeys the comments by which migration tools divide a file.
 */
#ifndef CLIENT_SECTIONS_H
#define CLIENT_SECTIONS_H

extern const char *sections_to_deploy(const char *text, bool autocommits);

#endif /* CLIENT_SECTIONS_H */
