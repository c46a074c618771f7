"""A tour of schemaevo on a throwaway server: python3 -m demo [STEP...]

The steps are the files steps/NN_name.sql, run in order in the database "shop".
Each is a psql script, in paragraphs separated by blank lines. The comments at
the top of a paragraph are the story, except for these:

    -- # Title        a heading
    -- as: app        connect as this role from here on (a step starts as dba)
    -- on: target     connect to a second server from here on, or to "source"
    -- session: name  type in another psql from here on; the others stay open
    -- fails: SE001   the last statement must fail with this SQLSTATE
    -- shows: text    the output must have this text; may be repeated
    -- quiet          run the paragraph without showing it
    -- waits          go on without waiting for the paragraph to end
    -- resumes        wait for that paragraph; this one has no SQL of its own

Any other error ends the demo. "dba" is a superuser and "app" owns the tables.
The second server starts with those roles and an empty "shop", and the psql
variables :'source' and :'target' are the two connection strings.
"""
