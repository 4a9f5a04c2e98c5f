"""Changing a line of the runtime for a while, in this process's memory alone."""

import ast
import functools
import importlib
import inspect
import itertools
import random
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
    """The features, strikes and places of mishaps without which a seed is not worth running."""


def catch(fault, most_seeds):
    """The first seed that is sound without the fault and violates its guarantee with it."""
    needs = set(fault.needs.split())
    seeds = (seed for seed in range(1_000_000) if needs <= _traits(seed))
    for seed in itertools.islice(seeds, most_seeds):
        with applied(fault):
            named = {guarantee for guarantee, _ in judge(play(seed))}
        if fault.guarantee in named and not judge(play(seed)):
            return seed
    return None


@functools.cache
def _traits(seed):
    plan = scenario.generate(random.Random(seed))
    agents = [agent for root in plan.agents for agent in root.tree()]
    tools = [tool for agent in agents for tool in agent.tools.values()]
    points = [point for agent in agents for point in agent.points]
    return {
        *plan.features,
        *plan.strikes,
        *(f"{place}_mishaps" for place in plan.mishaps),
        *(tool.name for tool in tools),
        *("verify" for tool in tools if tool.verify),
        *points,
        plan.aim,
    }


@contextmanager
def applied(fault):
    function, code = _compiled(fault)
    sound, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = sound


@functools.cache
def _compiled(fault):
    """The function that holds the old text, and the code that it has with the new."""
    module = importlib.import_module(f"checkrein.{fault.module}")
    source = Path(module.__file__).read_text()
    if (count := source.count(fault.old)) != 1:
        raise LookupError(f"{fault.old!r} is in {module.__name__} {count} times; update the break")
    path = _function_at(ast.parse(source), source[: source.index(fault.old)].count("\n") + 1)
    code = compile(source.replace(fault.old, fault.new), module.__file__, "exec")
    function = module
    for name in path:
        function = inspect.getattr_static(function, name)
        code = next(c for c in code.co_consts if type(c) is types.CodeType and c.co_name == name)
    return inspect.unwrap(getattr(function, "fget", function)), code


def _function_at(tree, line):
    (node,) = (node for node in tree.body if node.lineno <= line <= node.end_lineno)
    return [node.name, *(_function_at(node, line) if isinstance(node, ast.ClassDef) else ())]
