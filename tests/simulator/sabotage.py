"""Changing a line of the runtime for a while, in this process's memory alone."""

import ast
import functools
import importlib
import inspect
import itertools
import math
import random
import sys
import traceback
import types
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from simulator import judge, play, scenario


class Break(NamedTuple):
    guarantee: str
    name: str
    module: str
    old: str
    new: str
    needs: str = ""
    """The features, strikes and places of mishaps without which a seed is not worth running.
    One with `-` before it must be absent."""
    only: str = ""
    """The check that must catch it, in a seed where no other does."""


def catch(fault, most_seeds):
    """The first seed that is sound without the fault and violates its guarantee with it.

    A seed in which the changed lines merely blow up shows nothing about the checker.
    """
    for seed in itertools.islice(_worth_running(fault), most_seeds):
        with applied(fault):
            is_caught = _names(fault, judge(play(seed))) and not _blows_up(fault, seed)
        if is_caught and not judge(play(seed)):
            return seed
    return None


def _worth_running(fault):
    present = {need for need in fault.needs.split() if need[0] != "-"}
    absent = {need[1:] for need in fault.needs.split() if need[0] == "-"}
    for seed in range(1_000_000):
        if present <= (traits := _traits(seed)) and absent.isdisjoint(traits):
            yield seed


def _names(fault, violations):
    if any("Internal error" in violation.text for violation in violations):
        return False
    if fault.only and {violation.check for violation in violations} != {fault.only}:
        return False
    return any(violation.guarantee == fault.guarantee for violation in violations)


def _blows_up(fault, seed):
    """Whether the changed lines raise an error, other than one that the world made on purpose."""
    _, code, lines = _compiled(fault)
    errors = []

    def watch(frame, event, argument):
        if event == "exception" and frame.f_lineno in lines:
            _, error, trace = argument
            *_, (source, _) = traceback.walk_tb(trace) if trace else [(frame, 0)]
            is_made_up = source.f_globals.get("__package__") == __package__
            if isinstance(error, Exception) and not (
                isinstance(error, StopIteration) or is_made_up
            ):
                errors.append(error)
        return watch if frame.f_code.co_filename == code.co_filename else None

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        play(seed)
    finally:
        sys.settrace(before)
    return bool(errors)


@functools.cache
def _traits(seed):
    plan = scenario.generate(random.Random(seed))
    agents = [agent for root in plan.agents for agent in root.tree()]
    tools = [tool for agent in agents for tool in agent.tools.values()]
    points = [point for agent in agents for point in agent.points]
    return {
        *plan.features,
        *plan.strikes,
        *(f"new_{change}" for change in plan.changes),
        *(f"{place}_mishaps" for place in plan.mishaps),
        *(f"{place}_{kind}" for place, kinds in plan.mishaps.items() for kind in kinds),
        *(f"gated_{tool.name}" for tool in tools if tool.approval),
        *("gated" for tool in tools if tool.approval),
        *("brisk" for delay in plan.delays[-1:] if (delay or 0) < 0.01),
        *(tool.name for tool in tools),
        *("verify" for tool in tools if tool.verify),
        *(f"quota_{tool.quota.over}s" for tool in tools if tool.quota),
        *("two_hosts" for _ in range(1, plan.hosts)),
        *(f"few_{name}" for root in plan.agents for name in _tight(root.budget)),
        *("cut_short" for name in ("deadline", "tight_budget") if name in plan.features),
        *points,
        plan.aim,
    }


def _tight(budget):
    most = {"turns": 10, "tool_calls": 7, "tokens": 12_000, "cost": 12_000}
    return [name for name in most if (getattr(budget, name) or math.inf) <= most[name]]


@contextmanager
def applied(fault):
    function, code, _ = _compiled(fault)
    sound, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = sound


@functools.cache
def _compiled(fault):
    """The function that holds the old text, the code that it has with the new, and where."""
    module = importlib.import_module(f"checkrein.{fault.module}")
    source = Path(module.__file__).read_text()
    if (count := source.count(fault.old)) != 1:
        raise LookupError(f"{fault.old!r} is in {module.__name__} {count} times; update the break")
    first = source[: source.index(fault.old)].count("\n") + 1
    path = _function_at(ast.parse(source), first)
    code = compile(source.replace(fault.old, fault.new), module.__file__, "exec")
    function = module
    for name in path:
        function = inspect.getattr_static(function, name)
        code = next(c for c in code.co_consts if type(c) is types.CodeType and c.co_name == name)
    lines = range(first, first + fault.new.count("\n") + 1)
    return inspect.unwrap(getattr(function, "fget", function)), code, lines


def _function_at(tree, line):
    (node,) = (node for node in tree.body if node.lineno <= line <= node.end_lineno)
    return [node.name, *(_function_at(node, line) if isinstance(node, ast.ClassDef) else ())]
