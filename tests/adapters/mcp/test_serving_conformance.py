"""The protocol's official conformance suite, against the service."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = "CHECKREIN_TEST_MCP_CONFORMANCE"
NOT_OFFERED = re.compile(
    "resources|prompts|completion|logging|sampling|elicitation|input-required|audio"
    "|undeclared-capability|missing-capability"  # no tool needs anything of the client
)
"""Checks of the features that the server does not declare, by scenario or by their own id."""
ALWAYS = {
    "dns-rebinding-protection",
    "json-schema-2020-12",
    "tools-call-embedded-resource",
    "tools-call-error",
    "tools-call-image",
    "tools-call-mixed-content",
    "tools-call-simple-text",
    "tools-call-with-progress",
    "tools-list",
}
SCENARIOS = {
    "2025-11-25": {"ping", "server-initialize"},
    "2026-07-28": {
        "caching",
        "http-custom-header-server-validation",
        "http-header-validation",
        "server-stateless",
    },
}


@pytest.fixture(scope="module")
def suite():
    """The command that runs it against a server."""
    if not (folder := os.environ.get(FOLDER)):
        pytest.skip(f"needs a folder with `conformance` and `node`, 22 or later: set {FOLDER}")
    command = [sys.executable, "-m", "support.mcp_conformance"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        yield [Path(folder, "node"), Path(folder, "conformance"), "server", "--url", url]
        server.kill()


@pytest.mark.parametrize("version", SCENARIOS)
def test_it_passes_for_the_features_that_the_server_declares(suite, version, tmp_path):
    options = ["--suite", "all", "--spec-version", version, "--output-dir", tmp_path]
    done = subprocess.run([*suite, *options], capture_output=True, text=True)
    passed, failed = set(), []
    for file in tmp_path.glob("*/checks.json"):
        scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        for check in json.loads(file.read_text()):
            if check["status"] == "SUCCESS":
                passed.add(scenario)
            elif check["status"] == "FAILURE" and not NOT_OFFERED.search(scenario + check["id"]):
                failed.append((scenario, check["id"], check.get("errorMessage")))
    assert failed == []
    assert passed >= ALWAYS | SCENARIOS[version], done.stdout + done.stderr
