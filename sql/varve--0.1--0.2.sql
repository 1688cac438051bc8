\echo Use "ALTER EXTENSION varve UPDATE" to load this file. \quit

-- Anyone may call these. Each read of the past checks the caller's privileges of today.

CREATE FUNCTION as_of(rel anyelement, at text) RETURNS SETOF anyelement
  AS 'MODULE_PATHNAME', 'varve_as_of' LANGUAGE c;
CREATE FUNCTION as_of(rel anyelement, at timestamptz) RETURNS SETOF anyelement
  AS 'MODULE_PATHNAME', 'varve_as_of' LANGUAGE c;
CREATE FUNCTION as_of(rel anyelement, at pg_lsn) RETURNS SETOF anyelement
  AS 'MODULE_PATHNAME', 'varve_as_of' LANGUAGE c;
COMMENT ON FUNCTION as_of(anyelement, text) IS 'A table''s rows at a point: as_of(NULL::orders, ''1 hour ago'')';

CREATE FUNCTION past_columns(at text)
  RETURNS TABLE (lsn pg_lsn, table_oid oid, schema_name text, table_name text, number integer,
                 column_name text, type_oid oid, type_modifier integer, collation_oid oid)
  AS 'MODULE_PATHNAME', 'varve_past_columns' LANGUAGE c;

CREATE FUNCTION past_handler() RETURNS fdw_handler
  AS 'MODULE_PATHNAME', 'varve_past_handler' LANGUAGE c;
CREATE FOREIGN DATA WRAPPER varve_past HANDLER past_handler;
CREATE SERVER varve_past FOREIGN DATA WRAPPER varve_past;
GRANT USAGE ON FOREIGN SERVER varve_past TO PUBLIC;

CREATE FUNCTION mount(schema name, at text) RETURNS integer
  LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  past record;
  total integer := 0;
BEGIN
  EXECUTE format('CREATE SCHEMA %1$I; GRANT USAGE ON SCHEMA %1$I TO PUBLIC; COMMENT ON SCHEMA %1$I IS %2$L',
    schema, 'Mounted by varve at ' || at);
  FOR past IN
    SELECT lsn, table_oid,
      -- Where names meet, the one in "public" keeps its own.
      CASE WHEN schema_name = 'public' OR count(*) OVER (PARTITION BY table_name) = 1 THEN table_name
           WHEN octet_length(schema_name || table_name) < 63 THEN schema_name || '.' || table_name
           ELSE table_oid || '.' || table_name END AS name,
      -- A type that has been dropped since is shown as text.
      string_agg(concat(quote_ident(column_name), ' ',
          coalesce((SELECT format_type(oid, type_modifier) FROM pg_type WHERE oid = type_oid), 'text'),
          (SELECT ' COLLATE ' || c.oid::regcollation FROM pg_collation c WHERE c.oid = collation_oid)),
        ', ' ORDER BY number) FILTER (WHERE number > 0) AS columns
    FROM varve.past_columns(at) GROUP BY lsn, table_oid, schema_name, table_name
  LOOP
    EXECUTE format('CREATE FOREIGN TABLE %1$I.%2$I (%3$s) SERVER varve_past OPTIONS (lsn %4$L, oid %5$L); '
      'GRANT SELECT ON %1$I.%2$I TO PUBLIC', schema, past.name, past.columns, past.lsn, past.table_oid);
    total := total + 1;
  END LOOP;
  RETURN total;
END $$;
COMMENT ON FUNCTION mount IS 'Makes a schema with the tables of a point, and returns their number';

CREATE FUNCTION mount(schema name, at timestamptz) RETURNS integer
  LANGUAGE sql SET DateStyle = ISO RETURN mount(schema, at::text);
CREATE FUNCTION mount(schema name, at pg_lsn) RETURNS integer
  LANGUAGE sql RETURN mount(schema, at::text);

CREATE FUNCTION unmount(schema name) RETURNS void
  LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  mounted oid := (SELECT oid FROM pg_namespace WHERE nspname = schema
                  AND obj_description(oid, 'pg_namespace') LIKE 'Mounted by varve%');
  past regclass;
BEGIN
  IF mounted IS NULL THEN
    RAISE 'varve: nothing is mounted as "%"', schema USING ERRCODE = 'invalid_schema_name';
  END IF;
  -- Without CASCADE, so that it takes nothing of the user's with it.
  FOR past IN
    SELECT ftrelid FROM pg_foreign_table JOIN pg_class c ON c.oid = ftrelid
      JOIN pg_foreign_server s ON s.oid = ftserver
    WHERE relnamespace = mounted AND srvname = 'varve_past'
  LOOP
    EXECUTE format('DROP FOREIGN TABLE %s', past);
  END LOOP;
  EXECUTE format('DROP SCHEMA %I', schema);
END $$;
COMMENT ON FUNCTION unmount IS 'Drops a schema that mount() made';
