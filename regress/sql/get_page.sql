\pset format unaligned
\pset tuples_only on
\set VERBOSITY terse
CREATE EXTENSION pageinspect;
CREATE TABLE paged (id int);
INSERT INTO paged VALUES (1), (2);
SELECT pg_current_wal_insert_lsn() AS two_rows \gset
INSERT INTO paged VALUES (3);
-- The page is whole, and is as of now or as of an LSN.
SELECT length(varve.get_page('paged', 0));
SELECT count(*) FROM heap_page_items(varve.get_page('paged', 0));
SELECT count(*) FROM heap_page_items(varve.get_page('paged', 0, :'two_rows'));
SELECT ours.lsn = theirs.lsn
  FROM page_header(varve.get_page('paged', 0)) ours, page_header(get_raw_page('paged', 0)) theirs;
-- It includes what this transaction has not committed.
BEGIN;
INSERT INTO paged VALUES (4);
SELECT count(*) FROM heap_page_items(varve.get_page('paged', 0));
ROLLBACK;
SELECT varve.get_page(NULL, 0) IS NULL, varve.get_page('paged', NULL) IS NULL;
SELECT varve.get_page('paged', 1);
SELECT varve.get_page('paged', -1);
CREATE UNLOGGED TABLE unlogged AS SELECT 1 AS id;
SELECT varve.get_page('unlogged', 0);
SELECT varve.get_page('pg_tables', 0);
-- The messages name LSNs, which vary.
CREATE FUNCTION complaint(block bigint, at pg_lsn) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN length(varve.get_page('paged', block, at));
EXCEPTION WHEN invalid_parameter_value THEN
  RETURN substring(SQLERRM FROM 'before the history|after the history|past the end');
END $$;
SELECT complaint(0, '0/0'), complaint(0, 'FF/0'), complaint(1, :'two_rows');
