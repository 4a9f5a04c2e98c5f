"""`checkrein erase`."""

import json

import pytest

from support.cli import cli, make_project, outcome_of, run


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)


def owners():
    return sorted(json.loads(line)["owner"] for line in cli("runs", "--json").stdout.splitlines())


@pytest.mark.long
def test_it_erases_only_when_confirmed_and_prints_unknown_effects():
    unknown = outcome_of(run("effect_unknown", "--by", "ann", "--json"))
    run("pays", "--by", "ann")
    run("completed", "--by", "bob")
    for answer in "", "no\n", "yes please\n":
        refused = cli("erase", "ann", answers=answer)
        assert (refused.returncode, "everybody in 'ann'" in refused.stderr) == (3, True)
    assert "Erased 0 runs" in cli("erase", "ann", "--requester", "bob", "--yes").stdout
    assert cli("erase", "ann", "--requester", "", "--yes").returncode == 2
    assert owners() == ["ann", "ann", "bob"]
    done = cli("erase", "ann", answers="yes\n")
    assert (done.returncode, "Erased 2 runs and 0 conversations" in done.stdout) == (0, True)
    assert f"{unknown.run_id} {unknown.effects[0].call_id} broken {{}}" in done.stdout
    assert (owners(), cli("verify").returncode) == (["bob"], 0)
