/*
 * blank.h
 *	  Blanks out the parts of a script's file that the server never parses.
 */
#ifndef SCHEMAEVO_BLANK_H
#define SCHEMAEVO_BLANK_H

/*
 * Those are byte order marks, the rows of a COPY, and the psql commands that
 * change nothing. Line ends stay. It stops at any other psql command, which it
 * returns, and at a lexical error, which it leaves for the parser to report.
 */
extern const char *blank_non_sql(char *script);

#endif /* SCHEMAEVO_BLANK_H */
