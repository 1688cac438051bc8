"""The hooks take hold in programs that are compiled in each way that PostgreSQL is."""

import shutil

import pytest

from harness import HERE, run

NO_PIE = "-fno-pie -no-pie"
MESON = "-D_FILE_OFFSET_BITS=64"
UBUNTU = "-flto -fcf-protection -D_FORTIFY_SOURCE=3 -Wl,-z,relro,-z,now"


def hook(folder, compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    host = folder / "host"
    run(compiler, "-O2", "-rdynamic", *flags.split(), HERE / "patching/host.c", "-o", host)
    return run(host, shutil.which("patcher.so"), folder / "written", check=False)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        MESON,
        NO_PIE,
        f"{MESON} {NO_PIE}",
        f"{NO_PIE} -Wl,-z,noseparate-code",
        "-fno-plt",
        UBUNTU,
    ],
)
def test_a_program_from_gcc_is_hooked(tmp_path, flags):
    result = hook(tmp_path, "gcc", flags)
    assert (result.stdout, result.stderr) == ("1 42", "")
    assert (tmp_path / "written").read_text() == "hooked"


def test_a_program_whose_table_is_folded_away_is_refused_with_the_reason(tmp_path):
    result = hook(tmp_path, "clang", "")
    assert result.returncode == 1 and "left no table" in result.stderr
