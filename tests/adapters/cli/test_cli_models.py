"""`checkrein run --model`."""

import pytest

from support.cli import cli, make_project, outcome_of, run
from support.mock_openai import MockOpenAI, says

DEMO = "run", "checkrein_adapters.demo:agent", "Mill Lane"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)


def test_the_named_model_replaces_the_agents_and_a_cost_budget_needs_its_price():
    with MockOpenAI(says("From the server.")) as server:
        options = "--model", "openai:smol", "--base-url", server.url
        refused = cli(*DEMO, *options)
        outcome = outcome_of(cli(*DEMO, *options, "--price", "1,2", "--json"))
    assert (refused.returncode, "--price INPUT,OUTPUT" in refused.stderr) == (2, True)
    assert (outcome.output, outcome.usage.cost) == ("From the server.", pytest.approx(20e-6))
    [request] = server.requests
    assert (request.body["model"], len(request.body["tools"])) == ("smol", 8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--base-url", "http://127.0.0.1:1"], "--base-url needs --model"),
        (["--price", "1,2"], "--price needs --model"),
        (["--model", "openai:m", "--price", "1,-2"], "--price must be two amounts"),
        (["--model", "anthropic:"], "must name a model"),
    ],
)
def test_bad_options_are_refused(options, words):
    done = run("unused", *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
