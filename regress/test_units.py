"""Runs the C++ unit tests, which sit beside the code that they test."""

import pytest

from harness import run


def unit_tests():
    for program in ("sidecar_tests", "extension_tests"):
        for line in run(program, "--gtest_list_tests").stdout.splitlines():
            if not line.startswith(" "):
                suite = line.split()[0]
            elif "DISABLED" not in line:
                yield pytest.param(program, suite + line.split()[0], id=suite + line.split()[0])


@pytest.mark.parametrize("program, name", unit_tests())
def test_unit(program, name):
    assert "[  PASSED  ] 1 test" in run(program, f"--gtest_filter={name}").stdout
