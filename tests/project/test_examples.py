"""The programs in docs/examples, run as a user runs them."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from checkrein import StopReason
from support.cli import COMMAND, PATIENCE, cli, make_project
from support.mock_openai import HANG, MockOpenAI, calls, error, piece, says, stream
from support.paths import ROOT

EXAMPLES = ROOT / "docs/examples"
REAL = "--model", "openai:some-model"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty current folder, beside a home and a temporary folder of the test's own."""
    make_project(tmp_path, monkeypatch)
    for name in "work", "tmp":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path


@pytest.fixture
def server(monkeypatch):
    with MockOpenAI() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield server
    assert server.rejected == []


def command(name, *options):
    return [sys.executable, "-W", "error", str(EXAMPLES / name), *options]


def run(name, *options, answers=""):
    done = subprocess.run(
        command(name, *options), input=answers, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert not os.listdir() and not Path.home().exists()
    assert name == "batch.py" or not os.listdir(os.environ["TMPDIR"])
    return done.stdout


@contextmanager
def started(arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen(arguments, text=True, **pipes) as process:
        signal.signal(signal.SIGINT, before)
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def asks(*wanted):
    """A reply with these calls, each a tool's name and its arguments."""
    return calls(
        *(piece(name, json.dumps(given), index=n) for n, (name, given) in enumerate(wanted))
    )


def results(server):
    return [message["content"] for message in server.requests[-1].by("tool")]


def assert_in_order(text, *parts):
    assert re.search(".*".join(map(re.escape, parts)), text, re.S), text


def test_the_manual_lists_every_example():
    listed = re.findall(r"\]\(examples/(.*?)\)", (ROOT / "docs/examples.md").read_text())
    assert sorted(listed) == sorted(file.name for file in EXAMPLES.glob("*.py"))


def test_shop_asks_the_manager_only_past_the_quota():
    output = run("shop.py")
    assert_in_order(
        output,
        "shop asks: What is the number",
        "refunded $12",
        "Over the quota refund: 1200 of 5000",
        "Pays ada $45.00 for the teapot",
        "manager: approved",
        "Cents refunded: {1041: 1200, 1042: 4500, 1043: 0}",
    )
    assert output.count("manager: approved") == 1


def test_shop_gives_a_real_model_the_conversation_and_only_this_customers_orders(server):
    server.script(
        asks(("look_up", {"order": 1043}), ("refund", {"order": 1043, "cents": 100})),
        says("That is not yours."),
        asks(("refund", {"order": 1042, "cents": 4_501})),
        says("That is too much."),
    )
    output = run("shop.py", *REAL)
    assert_in_order(output, "not yours", "too much", "{1041: 0, 1042: 0, 1043: 0}")
    assert_in_order("".join(results(server)), "no order 1043", "no order 1043", "no more than")
    assert_in_order(str(server.requests[-1].messages), "My mug", "not yours", "the teapot")


def test_burst_pipe_sends_one_crew_and_keeps_the_number_out_of_the_ledger():
    story, _, ledger = run("burst_pipe.py").partition("The ledger says")
    crew = "[a crew leaves for Kraal Street, and will call +1 202 555 0147]"
    assert_in_order(story, "awaiting_approval", "After a restart", crew, "completed", "cancelled:")
    assert story.count("a crew leaves") == 1 and "every resident gets" not in story
    assert_in_order(
        ledger,
        "Call me on [redacted-1]",
        "text_everybody (not_run)",
        "sam approved send_crew",
        "sam cancelled the run",
        "intact: True",
    )
    assert "0147" not in ledger


@pytest.mark.long
def test_burst_pipe_keeps_the_number_from_a_real_model(server):
    server.script(
        asks(("send_crew", {"street": "Kraal", "contact_phone": "[redacted-1]"})),
        says("They are coming."),
        asks(("inspect_main", {"street": "Orchard Close"})),
    )
    output = run("burst_pipe.py", *REAL)
    assert_in_order(output, "Kraal, and will call +1 202 555 0147", "are coming", "cancelled:")
    assert "555 0147" not in str([request.body for request in server.requests])


def reasons(output):
    return re.findall(r"^  -> (\w+)", output, re.M)


def test_stopping_shows_every_stop_reason():
    output = run("stopping.py")
    assert set(reasons(output)) == set(StopReason)
    assert_in_order(output, "(turns)", "Its report", "(seconds)", "is applied", "is unknown")


def test_stopping_goes_on_when_a_real_model_behaves(server):
    output = run("stopping.py", *REAL)
    assert_in_order(output, "completed: Hello there.", "cancelled", "model_failed", "A hook raises")


def test_coder_demonstrates_its_features():
    output = run("coder.py")
    assert_in_order(
        output,
        "prices.py:1: def gross",
        "edit: 'Not run: denied by policy",
        "-    return net - tax\n    +    return net + tax",
        "approve always_allow",
        "shell: 'Exit code 0",
        "shell: 'Exit code -9",
        "Cancelled by you",
    )
    assert "The conversation was shortened" in output
    assert output.count("approve shell") == 1


def test_coders_demonstration_leaves_a_real_models_calls_to_the_person(server, folder):
    touches = [asks(("shell", {"command": f"touch '{folder}/{name}'"})) for name in "abc"]
    server.script(says("No idea."), *touches)
    run("coder.py", *REAL, answers="y\nn\n")  # the input ends before the third question
    assert len(server.requests) == 4
    assert [file.name for file in folder.glob("?")] == ["a"]


def chat(mode):
    return "chat", f"{EXAMPLES}/coder.py:{mode}", *REAL


def test_coder_in_a_chat_shows_diffs_and_always_allows_one_exact_command(server):
    Path("a.txt").write_bytes(b"one\r\ntwo\r\n")
    count = {"command": "echo x >> count"}
    server.script(
        asks(("edit", {"path": "a.txt", "old": "two", "new": "three"})),
        asks(("always_allow", count)),
        asks(("shell", count)),
        says("Done."),
        asks(("shell", count)),
        asks(("shell", {"command": "echo x >> count; rm a.txt"})),
    )
    done = cli(*chat("agent"), answers="Edit it\ny\ny\nOnce more\nn\n")
    assert done.returncode == 0
    assert_in_order(done.stderr, "-two", "+three", "Run edit?", "Run always_allow?", "Run shell?")
    assert Path("a.txt").read_bytes() == b"one\r\nthree\r\n"
    assert Path("count").read_text() == "x\nx\n"


def test_coders_file_tools_stay_in_the_folder(server, folder):
    outside = folder / "work-too"
    outside.mkdir()
    for file in outside / "secret", Path(".env"):
        file.write_text("key = hunter2")
    Path("mine").write_text("key = public")
    links = {"file": outside / "secret", "door": outside, "env": ".env", "new": outside / "new"}
    for name, target in links.items():
        Path(name).symlink_to(target)
    old = "../work-too/secret", str(outside / "secret"), "file", "door/secret", ".env", "env"
    new = "../work-too/new", "door/new", "new", "sub/../../work-too/new", ".git/hooks/pre-commit"
    server.script(
        asks(
            *(("read", {"path": path}) for path in old),
            *(("edit", {"path": path, "old": "key", "new": "x"}) for path in old),
            *(("edit", {"path": path, "old": "", "new": "x"}) for path in new),
            ("edit", {"path": "sub/made", "old": "", "new": "made"}),
            ("search", {"text": "key"}),
        ),
        says("Done."),
    )
    assert cli(*chat("editor"), answers="Go\n").returncode == 0
    *refused, _, found = results(server)
    assert len(refused) == 17
    assert [text for text in refused if not re.search("is outside|is hidden", text)] == []
    assert json.loads(found) == ["mine:1: key = public"]
    assert Path("sub/made").read_text() == "made"
    assert os.listdir(outside) == ["secret"] and not Path(".git").exists()
    assert (outside / "secret").read_text() == Path(".env").read_text() == "key = hunter2"


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.long
def test_ctrl_c_kills_coders_command_and_what_it_left_in_the_background(server):
    line = "(sleep 100 & echo $! > ids); echo $$ >> ids; mv ids pids; exec sleep 100"
    server.script(asks(("shell", {"command": line})), says("Still here."))
    with started([COMMAND, *chat("agent")]) as process:
        print("Go\ny", file=process.stdin, flush=True)
        wait_until(Path("pids").exists)
        sleepers = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
        assert list(map(is_running, sleepers)) == [True, True]
        process.send_signal(signal.SIGINT)
        wait_until(lambda: not any(map(is_running, sleepers)))
        output, _ = process.communicate("And now?\n", timeout=PATIENCE)
    assert_in_order(output, "cancelled", "Still here.")
    assert "Exit code -9" in results(server)[0]


def labelled(folder):
    text = "".join(file.read_text() for file in (folder / "tmp").iterdir())
    return [json.loads(line) for line in text.splitlines()]


def review_in(request):
    return int(re.search(r"Order (\d+)", str(request.messages))[1])


@pytest.mark.long
def test_batch_labels_every_review_once(folder):
    assert_in_order(run("batch.py"), "2000/2000", "Done: {'happy': 1333, 'unhappy': 667}")
    rows = labelled(folder)
    assert sorted(row["id"] for row in rows) == list(range(2_000))
    assert all((row["mood"] == "unhappy") == (row["id"] % 3 == 1) for row in rows)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
@pytest.mark.long
def test_batch_picks_up_what_was_interrupted_or_failed(server, folder, stop):
    happy, options = says('{"mood": "happy"}'), (*REAL, "--count", "20", "--rate", "1000")
    replies = {0: happy, 1: stream(HANG), 2: happy, 3: error(400)}
    server.script(lambda request: replies[review_in(request) % 4])
    with started(command("batch.py", *options)) as process:
        wait_until(lambda: len(server.requests) == 20 and len(labelled(folder)) == 10)
        process.send_signal(stop)
        _, complaint = process.communicate(timeout=PATIENCE)
    if stop == signal.SIGINT:
        assert process.returncode == 1
        assert complaint == "10 reviews have no label yet. Run this again to go on.\n"

    server.script(happy)
    assert_in_order(run("batch.py", *options), "10 of 20 reviews are left", "20/20", "Done")
    assert sorted(map(review_in, server.requests[20:])) == list(range(1, 20, 2))
    assert sorted(row["id"] for row in labelled(folder)) == list(range(20))
