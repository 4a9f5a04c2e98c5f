"""`checkrein serve`: its tokens, its refusals, and how it stops."""

import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkrein_adapters.service import Identity
from checkrein_adapters.service._token_file import read_tokens
from support.cli import COMMAND
from support.databases import sql
from support.service import Caller, Server, problem, read_to, token_of, unique, until

SECRET = "a-token-that-no-message-may-hold"
ENTRY = f'[[tokens]]\nname = "ann"\ntoken = "{SECRET}"\nroles = ["start"]\n'


@pytest.mark.long
def test_sigterm_drains_ends_streams_and_keeps_paused_and_durable_runs(tmp_path):
    quick, kept, payee = unique(), unique(), unique()
    keyed = {"json": {"agent": "clerk", "prompt": "Hi"}, "headers": {"Idempotency-Key": "k"}}
    with Server(tmp_path, "--drain", "3") as server:
        app = server["lead"]
        first = app.ok("POST", "/runs", **keyed)["run_id"]
        paused, call_id = app.paused(payee)
        durable = app.start(f"wait:{kept}", "durable")
        finishing, hanging = app.start(f"wait:{quick}"), app.start("wait:never")
        with app.watch(paused) as idle, app.watch(finishing) as busy, app.watch(hanging) as doomed:
            server.process.send_signal(signal.SIGTERM)
            until(lambda: app.get("/readyz").status_code == 503)
            server.open(quick)
            refused = app.post("/runs", json=keyed["json"])
            assert (problem(refused), refused.headers["Retry-After"]) == ((503, "draining"), "2")
            assert list(busy)[-1].data["reason"] == "completed"
            assert list(doomed)[-1].data["reason"] == "cancelled"
            assert list(idle)[-1].kind == "paused"
        assert server.process.wait() == 0, server.log
        assert "ERROR" not in server.log

    with Server(tmp_path) as server:
        app = server["lead"]
        assert app.ok("POST", "/runs", **keyed)["run_id"] == first
        assert app.decide(paused, call_id).status_code == 200
        server.open(kept)
        assert [app.stopped(run_id)["reason"] for run_id in (paused, durable)] == ["completed"] * 2
        assert server.paid(payee) == "100;"


def test_with_no_token_it_makes_one_up_and_a_second_signal_cuts_the_drain_short(tmp_path):
    with Server(tmp_path, "--drain", "1000", env={}) as server:
        assert server.url.startswith("http://127.0.0.1:")
        token = until(lambda: re.search(r"use the token (\S{32})\n", server.log))[1]
        assert problem(server[None].get("/runs")) == (401, "unauthenticated")
        caller = server.enter_context(Caller(server.url, token))
        with caller.watch(caller.start("wait:never")) as stream:
            read_to(stream, "tool_started")
            server.process.send_signal(signal.SIGINT)
            until(lambda: "Draining" in server.log)
            server.process.send_signal(signal.SIGINT)
            assert list(stream)[-1].data["reason"] == "cancelled"
        assert server.process.wait() == 0, server.log


def test_the_variables_token_has_every_role_and_a_store_outage_is_a_503(tmp_path):
    with Server(tmp_path, env={"CHECKREIN_TOKEN": token_of("root")}) as server:
        root, database = server["root"], tmp_path / "runs.db"
        assert root.ok("GET", "/me")["roles"] == ["start", "approve", "operate"]
        run_id, call_id = root.paused("ann")
        sql(database, "ALTER TABLE checkrein_runs RENAME TO away")
        for response in [
            root.post("/runs", json={"agent": "clerk", "prompt": "Hi"}),
            root.post("/agents/clerk/cancel"),
            root.decide(run_id, call_id),
            *map(root.get, ["/runs", "/approvals", "/agents", "/stops", f"/runs/{run_id}/events"]),
        ]:
            assert problem(response) == (503, "store_unavailable")
            assert "Retry-After" in response.headers
        sql(database, "ALTER TABLE away RENAME TO checkrein_runs")
        assert root.decide(run_id, call_id).status_code == 200
        assert root.stopped(run_id)["reason"] == "completed"
        assert token_of("root") not in server.log


@pytest.mark.long
def test_two_servers_share_a_new_sqlite_file_and_log_no_text_of_a_run(tmp_path):
    with Server(tmp_path) as one, Server(tmp_path) as two, ThreadPoolExecutor(8) as pool:
        callers, marker = [one["app"], two["app"]], unique()
        runs = list(pool.map(lambda each: each.stopped(each.start(marker)), callers * 50))
        assert [run["outcome"]["output"] for run in runs] == [marker] * 100
        listed = callers[0].ok("GET", "/runs?limit=200")["runs"]
        assert sorted(run["run_id"] for run in listed) == sorted(run["run_id"] for run in runs)
        failed = callers[0].stopped(callers[0].start(f"wait:absent/{marker}"))
        assert marker in str(callers[1].events(failed["run_id"])[1:])
        for server in one, two:  # the warning depends on the machine's SQLite
            assert len([line for line in server.log.splitlines() if "WAL-reset" not in line]) == 1


@pytest.mark.long
def test_it_refuses_to_start_and_says_why(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for token, options, words in [
            ("", [], "CHECKREIN_TOKEN cannot be used"),
            ("short", ["--host", "0.0.0.0"], "only on loopback"),
            (SECRET, ["--tokens", "absent.toml"], "absent.toml cannot be read"),
            (SECRET, ["--port", str(taken.getsockname()[1])], "Cannot listen"),
        ]:
            done = subprocess.run(
                [COMMAND, "serve", "support.service_agents:clerk", "--store", "runs.db", *options],
                cwd=tmp_path,
                env={"CHECKREIN_TOKEN": token, "PYTHONPATH": os.environ["PYTHONPATH"]},
                capture_output=True,
                text=True,
            )
            assert done.returncode in (1, 2)
            assert words in done.stderr
            assert "Traceback" not in done.stderr


def test_a_token_file_may_come_from_windows(tmp_path):
    text = f'version = 1\n{ENTRY}owner = "água"\n'.replace("\n", "\r\n")
    (file := tmp_path / "tokens.toml").write_bytes(text.encode("utf-8-sig"))
    assert read_tokens(file) == {SECRET: Identity("ann", ["start"], "água")}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENTRY, "version = 1"),
        (f"version = 2\n{ENTRY}", "version 2"),
        ("version = 1", r"no \[\[tokens\]\]"),
        (f"version = 1\n{SECRET}", "TOML.*line 2|TOML.*end of document"),
        (f"version = 1\n{SECRET} = 1", "key other than version, tokens"),
        (f"version = 1\n{ENTRY}team = 'x'", "number 1.*key other than token, name"),
        (f"version = 1\n{ENTRY}{ENTRY}", "number 2.*also that of 'ann'"),
        (f"version = 1\n{ENTRY}every_owner = 'no'", "every_owner"),
        (f"version = 1\n{ENTRY}owner = ''", "owner must be"),
        (f"version = 1\n{ENTRY.replace('start', 'strat')}", "roles must include"),
        (f"version = 1\n{ENTRY.replace(SECRET, SECRET + ' ')}", "no spaces"),
        (f"version = 1\n{ENTRY}".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_token_file_is_explained_without_its_tokens(text, words, tmp_path):
    (file := tmp_path / "tokens.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    with pytest.raises(ValueError, match=words) as refusal:
        read_tokens(file)
    assert SECRET not in str(refusal.value)


@pytest.mark.long
def test_schemathesis_finds_no_server_error_and_nothing_undescribed(tmp_path):
    with Server(tmp_path) as server:
        root = server["root"]
        ended, paused = root.stopped(root.start("Hi"))["run_id"], root.paused("ann")[0]
        (tmp_path / "schemathesis.toml").write_text(
            f'[dictionaries.runs]\nvalues = ["{ended}", "{paused}"]\n'
            '[dictionaries.agents]\nvalues = ["clerk", "durable"]\n'
            "[parameters]\n"
            '"path.run_id" = { dictionary = "runs", probability = 0.9 }\n'
            '"path.name" = { dictionary = "agents", probability = 0.9 }\n'
            '"body.agent" = { dictionary = "agents", probability = 0.9 }\n'
            '[[operations]]\ninclude-operation-id = "stream_events"\n'
            f'parameters = {{ run_id = "{ended}" }}\n'
        )
        checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
        done = subprocess.run(
            [
                *(Path(sys.executable).with_name("schemathesis"), "run"),
                f"{server.url}/openapi.json",
                f"--header=Authorization: Bearer {token_of('root')}",
                f"--checks={checks},ignored_auth,unsupported_method",
                *("--phases=examples,coverage,fuzzing", "--max-examples=15", "--seed=1"),
                *("--suppress-health-check=all", "--request-timeout=60"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Tested: 27" in done.stdout
        assert "Traceback" not in server.log
