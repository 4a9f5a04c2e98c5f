"""Finding the agent that `module:name` or `path/to/file.py:name` means."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from checkrein import Agent
from checkrein_adapters.cli._errors import CommandError

_OWN_CODE = ("checkrein", "checkrein_adapters", "importlib")


def load_agent(target: str) -> Agent:
    if not isinstance(found := load_object(target, "The target", "agent"), Agent):
        raise CommandError(f"{target} is of type {type(found).__name__}, not a checkrein.Agent")
    return found


def load_object(target: str, subject: str, kind: str) -> object:
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise CommandError(f"{subject} must be module:{kind} or file.py:{kind}, not {target!r}")
    # For a file, the current folder may be anybody's project, so it must not hide real modules.
    sys.path.insert(len(sys.path) if place.endswith(".py") else 0, os.getcwd())
    try:
        found: object = _import_file(place) if place.endswith(".py") else _import_module(place)
        for part in name.split("."):
            if not hasattr(found, part):
                offer = f". {_offer(found)}" if kind == "agent" else ""
                raise CommandError(f"{place} has no {name!r}{offer}")
            found = getattr(found, part)
    except CommandError:
        raise
    except (Exception, SystemExit) as error:
        raise CommandError(f"Could not load {place}: {_explain(error)}") from None
    return found


def _import_module(name: str) -> ModuleType:
    if name.startswith(".") or "/" in name or os.sep in name:
        raise CommandError(f"{name!r} is neither a module's name nor a path that ends in .py")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise CommandError(f"No module {name!r} is installed or in {os.getcwd()}") from None
        raise


def _import_file(place: str) -> ModuleType:
    """By its real name if possible, which relative imports and isolated tools need."""
    path = Path(place).resolve()
    if not path.is_file():
        raise CommandError(f"There is no file {place}")
    root = next(p for p in path.parents if not (p / "__init__.py").is_file() or p == p.parent)
    parts = path.relative_to(root).with_suffix("").parts
    sys.path.insert(0, str(root))
    if parts[0] not in sys.modules and not any("." in part for part in parts):
        module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
        if getattr(module, "__file__", None) == str(path):
            return module
    spec = importlib.util.spec_from_file_location("_checkrein_target", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _offer(holder: object) -> str:
    values = getattr(holder, "__dict__", {})
    names = [name for name, value in values.items() if isinstance(value, Agent)]
    return f"Its agents: {', '.join(names)}" if names else "It holds no agent"


def _explain(error: BaseException) -> str:
    """The error and the places it came through. Source lines are left out: they can hold keys."""
    lines = [f"{type(error).__name__}: {error}"]
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _OWN_CODE:
            lines.append(f"  at {frame.f_code.co_filename}:{line}, in {frame.f_code.co_name}")
    return "\n".join(lines)
