-- What a target makes of the bounds, conversions and defaults that it is sent.
BEGIN;
SELECT no_plan();

SELECT is(schemaevo._safe_bound(bound), coalesce(rewritten, bound), bound)
FROM (VALUES ('DEFAULT', NULL),
             ('FOR VALUES IN (1, -2, 1.5, 1e+20, ''it''''s'', NULL, true)', NULL),
             ('FOR VALUES WITH (modulus 4, remainder 1)', NULL),
             ('FOR VALUES FROM (MINVALUE, 0) TO (''a'', MAXVALUE) -- ;',
              'FOR VALUES FROM (minvalue, 0) TO (''a'', maxvalue)')) AS t (bound, rewritten);
SELECT is(schemaevo._safe_bound(bound), NULL, 'refused: ' || bound)
FROM unnest(ARRAY['FOR VALUES IN (now())', 'FOR VALUES IN (1 + 1)', 'FOR VALUES IN (''1''::integer)',
                  'FOR VALUES FROM (0) TO (item.maxvalue)', 'FOR VALUES FROM (qty) TO (1)',
                  'DEFAULT; SELECT 1', 'DEFAULT PARTITION BY LIST (id)', 'FOR VALUES IN (''a', '']) AS bound;

CREATE DOMAIN price AS money;
CREATE TABLE item (id serial, name text, qty integer, cost price, noon timetz, doc jsonb, span int4range,
                   "lower(money)" text, kind regtype, code text DEFAULT 'x' || nextval('item_id_seq'));

SELECT is(concat_ws(' ', CASE WHEN reads_lc_settings THEN 'settings' END, CASE WHEN reads_locale THEN 'locale' END,
                    CASE WHEN reads_server THEN 'server' END, CASE WHEN parses_time THEN 'time' END),
          expected, conversion)
FROM (VALUES ('cost::text', 'settings'),
             ('to_char(qty, ''9G999'')', 'settings'),
             ('upper(name)', 'locale'),
             ('name < ''m''', 'locale'),
             ('name ILIKE ANY (''{a%}'')', 'locale'),
             ('greatest(name, ''m'')', 'locale'),
             ('doc < ''"m"''', 'locale'),
             ('kind::oid', 'server'),
             ('''english''::regconfig::oid', 'server'),
             ('name::timetz', 'server time'),
             ('name::time[]::timetz[]', 'server time'),
             ('noon::text::timetz', 'time'),
             ('CASE WHEN qty > 0 THEN name::date END', 'time'),
             ('noon::timetz(0)', ''),
             ('to_tsvector(''english'', name)', ''),
             ('upper(name COLLATE "C")', ''),
             ('lower(span)', ''),
             ('greatest(qty, 0) > 1', ''),
             ('"lower(money)" || ''::regclass < to_char(''', '')) AS t (conversion, expected),
     schemaevo._conversion_inputs(current_user, 'item'::regclass, conversion);
SELECT results_eq(
    $$SELECT columns, constants
      FROM schemaevo._conversion_inputs(current_user, 'item'::regclass, 'coalesce(name, ''now'')::date')$$,
    $$VALUES ('{name}'::text[], '{now}'::text[])$$, 'the text that may be read as a time');

SELECT is(schemaevo._defaults_to_nextval('item'::regclass, name), expected, 'the default of ' || name)
FROM (VALUES ('id', true), ('code', false), ('name', false), ('missing', false)) AS t (name, expected);

SELECT is(schemaevo._vet_expression(current_user, 'item'::regclass, '*'), NULL, 'a bare star is no expression');

SELECT * FROM finish();
ROLLBACK;
