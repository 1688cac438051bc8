\pset format unaligned
CREATE TABLE status_probe AS SELECT 1 AS id;
SELECT pg_current_wal_flush_lsn() AS flushed \gset
SELECT tenant, branch, epoch > 0 AS has_epoch, connection, sidecar_lsn >= :'flushed' AS durable,
       ingested_lsn IS NOT NULL AS answers
  FROM varve.status;
-- Anybody may look, but only a superuser may evict or read raw pages.
CREATE ROLE regress_visitor;
SET ROLE regress_visitor;
SELECT connection, pages_fetched > 0 AS fetched FROM varve.status, varve.stats;
SELECT varve.evict();
SELECT varve.get_page('status_probe', 0);
RESET ROLE;
DROP ROLE regress_visitor;
