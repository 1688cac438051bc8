\echo Use "CREATE EXTENSION varve" to load this file. \quit

CREATE FUNCTION get_status(
    OUT tenant text, OUT branch text, OUT epoch bigint, OUT connection text,
    OUT sidecar_lsn pg_lsn, OUT ingested_lsn pg_lsn)
  AS 'MODULE_PATHNAME', 'varve_status' LANGUAGE c PARALLEL SAFE;
CREATE VIEW status AS SELECT * FROM get_status();
COMMENT ON VIEW status IS 'This server''s branch, and how far the sidecar has got';

CREATE FUNCTION get_stats(
    OUT pages_fetched bigint, OUT cache_hits bigint, OUT pages_cached bigint,
    OUT pages_held bigint, OUT wait_time_ms double precision,
    OUT readahead_used bigint, OUT readahead_wasted bigint)
  AS 'MODULE_PATHNAME', 'varve_stats' LANGUAGE c PARALLEL SAFE;
CREATE VIEW stats AS SELECT * FROM get_stats();
COMMENT ON VIEW stats IS 'Counters since the server started';

CREATE FUNCTION evict(wait boolean DEFAULT true) RETURNS void
  AS 'MODULE_PATHNAME', 'varve_evict' LANGUAGE c STRICT;
COMMENT ON FUNCTION evict IS 'Drops every buffer and cached page that the sidecar can rebuild';

CREATE FUNCTION get_page(rel regclass, block bigint, at pg_lsn DEFAULT NULL) RETURNS bytea
  AS 'MODULE_PATHNAME', 'varve_get_page' LANGUAGE c;
COMMENT ON FUNCTION get_page IS 'A page as the sidecar rebuilds it, now or at an LSN';

CREATE FUNCTION create_branch(name text, at text DEFAULT NULL) RETURNS text
  AS 'MODULE_PATHNAME', 'varve_create_branch' LANGUAGE c;
COMMENT ON FUNCTION create_branch IS 'Branches this one, now or at a point, and returns the new REF';

CREATE FUNCTION attach(tenant text, confirm boolean DEFAULT false) RETURNS void
  AS 'MODULE_PATHNAME', 'varve_attach' LANGUAGE c;
COMMENT ON FUNCTION attach IS 'Moves this running cluster onto the sidecar, as a new tenant';

CREATE FUNCTION detach() RETURNS void
  AS 'MODULE_PATHNAME', 'varve_detach' LANGUAGE c;
COMMENT ON FUNCTION detach IS 'Brings every page back into this running cluster''s own files';

GRANT USAGE ON SCHEMA varve TO PUBLIC;
GRANT SELECT ON status, stats TO PUBLIC;
REVOKE ALL ON FUNCTION evict, get_page, create_branch, attach, detach FROM PUBLIC;
