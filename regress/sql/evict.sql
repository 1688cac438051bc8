\pset format unaligned
\pset tuples_only on
CREATE TABLE evicted AS SELECT g AS id, repeat('x', 100) AS pad FROM generate_series(1, 25000) g;
SELECT pg_relation_size('evicted') / 8192 AS blocks, checkpoint_lsn FROM pg_control_checkpoint() \gset
SELECT 'evicted' FROM varve.evict();
-- Nothing is left, and there was no checkpoint.
SELECT pages_held, pages_cached < 100 FROM varve.stats;
SELECT checkpoint_lsn = :'checkpoint_lsn' FROM pg_control_checkpoint();
-- The first scan fetches every page. The second finds in the cache what the buffers cannot hold.
SELECT pages_fetched AS fetched, wait_time_ms AS waited FROM varve.stats \gset
SELECT count(*) FROM evicted;
SELECT pages_fetched - :fetched >= :blocks, wait_time_ms > :waited FROM varve.stats;
SELECT pages_fetched AS fetched, cache_hits AS hits FROM varve.stats \gset
SELECT count(*) FROM evicted;
SELECT pages_fetched - :fetched < 20, cache_hits - :hits >= :blocks - 256 FROM varve.stats;
-- The caller's own writes stay until it commits.
BEGIN;
DELETE FROM evicted WHERE id % 50 = 0;
SELECT 'evicted' FROM varve.evict(wait => false);
SELECT pages_held >= :blocks - 1 FROM varve.stats;
COMMIT;
SELECT 'evicted' FROM varve.evict();
SELECT pages_held FROM varve.stats;
