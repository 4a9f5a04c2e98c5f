"""`checkrein chat`, at a terminal and through a pipe."""

import re
import shlex
from pathlib import Path

import pytest

from support.cli import cli, make_project, paid, terminal

PROMPT = "\n> "


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)
    monkeypatch.setenv("COLUMNS", "120")


def chat(answers, *options, agent="chats"):
    return cli("chat", f"agents:{agent}", *options, answers=answers)


def say(person, *lines):
    for cue, line in zip(lines[::2], lines[1::2], strict=True):
        person.expect(cue)
        person.type(line)


def test_turns_with_an_approval_and_a_question_go_on_in_a_later_process():
    with terminal("chats", command="chat") as person:
        say(person, PROMPT, "one\n", PROMPT, "\n", PROMPT, "pay\n", "[n]o: ", "y\n")
        say(person, PROMPT, "ask\n", "Your answer", "1042\n")
        person.expect("Heard one/pay/paid/ask/1042.")
        say(person, PROMPT, "\x04")
        assert person.finish() == 0
    again = shlex.split(re.search(r"checkrein (chat .*)", person.text)[1])
    later = cli(*again, answers="two\n")
    assert "you    ask" in later.stderr
    assert "Heard one/pay/paid/ask/1042/two." in later.stdout
    assert (later.returncode, paid()) == (0, "ana 5;")
    assert "Heard two." in cli(*again, "--by", "another", answers="two\n").stdout


def test_ctrl_c_cancels_only_the_turn_and_no_line_is_lost_after_it():
    with terminal("chats", command="chat") as person:
        say(person, PROMPT, "hang\n", "<running>", "\x03")
        person.expect("cancelled")
        say(person, PROMPT, "pay\n", "[n]o: ", "\x03")
        person.expect("cancelled")
        say(person, PROMPT, "write\n", "<running>", "\x03")
        person.expect("may finish")  # the third of the chat, but the first of this turn
        Path("go").touch()
        person.expect("applied: slow_write")
        say(person, PROMPT, "last\n")
        person.expect("Heard hang/")
        person.expect("/write/written/last.")
        say(person, PROMPT, "\x03")
        assert (person.finish(), paid()) == (130, "")


@pytest.mark.long
def test_a_second_chat_is_refused_during_a_turn_and_sigterm_ends_the_first():
    with terminal("chats", "--conversation", "7", command="chat") as person:
        say(person, PROMPT, "hang\n")
        person.expect("<running>")
        refused = chat("two\n", "--conversation", "7")
        assert (refused.returncode, "is busy with run" in refused.stderr) == (3, True)
        person.process.terminate()
        assert person.finish() == 130
    assert "Heard hang/" in chat("two\n", "--conversation", "7").stdout


def test_a_turn_that_was_left_paused_is_taken_up_again():
    assert chat("pay\n", "--conversation", "7").returncode == 10
    second = chat("y\nnap\n", "--conversation", "7")
    assert (second.returncode, paid()) == (20, "ana 5;")
    third = chat("pay\nno\nbye\n", "--conversation", "7")
    assert "Heard pay/paid/nap/The time is " in third.stdout
    assert (third.returncode, "/bye." in third.stdout, paid()) == (0, True, "ana 5;")


def test_an_answer_after_a_hand_off_is_streamed_and_shown_whole_once():
    assert chat("expert\n").stdout.count("word") == 200
    with terminal("hands_off", command="chat") as person:
        say(person, PROMPT, "expert\n", "Half a thoug", "\x03")
        person.expect("cancelled")
        say(person, PROMPT, "\x04")
        assert person.finish() == 0


def test_earlier_text_cannot_act_on_the_terminal_and_a_bad_id_is_named():
    chat("\x1b[2J\n", "--conversation", "7")
    assert "\x1b" not in chat("", "--conversation", "7").stderr
    refused = chat("one\n", "--conversation", "")
    assert (refused.returncode, "1 to 200 printable" in refused.stderr) == (2, True)
