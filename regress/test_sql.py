"""The extension's SQL, through pg_regress: sql/ must print expected/."""

from harness import HERE, pg_config, run


def test_pg_regress_suite(compute, tmp_path):
    compute.restart(autovacuum="off")
    with compute.session() as session:
        info = session.connection.info
        address = f"--host={info.host}", f"--port={info.port}"
    result = run(
        f"{pg_config('--pkglibdir')}/pgxs/src/test/regress/pg_regress",
        *address,
        f"--bindir={pg_config('--bindir')}",
        f"--inputdir={HERE}",
        f"--outputdir={tmp_path}",
        "--load-extension=varve",
        *sorted(path.stem for path in (HERE / "sql").glob("*.sql")),
        check=False,
    )
    differences = tmp_path / "regression.diffs"
    assert result.returncode == 0, differences.read_text() if differences.exists() else result
