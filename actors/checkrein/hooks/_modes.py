"""Ready policies that judge a call by its tool alone, and so cost nothing when it is made."""

from collections.abc import Callable, Iterable

from checkrein.hooks._points import Hook
from checkrein.hooks._verdicts import Ask, Deny


class Mode(Hook):
    __slots__ = ("judge", "name", "names")

    def __init__(
        self, name: str, judge: Callable[[str, bool], Deny | Ask | None], names: Iterable[str] = ()
    ) -> None:
        self.name = name
        self.judge = judge
        """Takes a tool's name and whether it is an effect."""
        self.names = frozenset(names)
        """Those to judge even if no tool has them."""

    def __repr__(self) -> str:
        return f"<hooks.{self.name}>"


def deny(*tools: str, stop: bool = True) -> Hook:
    """End the run as `policy_denied` if the model asks for one of these names, tool or not.

    With `stop=False`, here and in the other modes, the model is told and the run goes on.
    """
    names = _names("deny", tools)
    return Mode(
        "deny", lambda tool, _: Deny(f"{tool} is forbidden", stop) if tool in names else None, names
    )


def allow(*tools: str, stop: bool = True) -> Hook:
    """Deny every tool but these."""
    names = _names("allow", tools)
    return Mode(
        "allow", lambda tool, _: None if tool in names else Deny(f"{tool} is not allowed", stop)
    )


def read_only(*, stop: bool = True) -> Hook:
    """Deny every effect."""
    why = "{} changes things, and this run may only read"
    return Mode("read_only", lambda tool, effect: Deny(why.format(tool), stop) if effect else None)


def ask_before_effects() -> Hook:
    """Make every effect wait for a person."""
    return Mode(
        "ask_before_effects", lambda tool, effect: Ask(f"{tool} changes things") if effect else None
    )


def verdicts_by_tool(
    modes: list[Mode], effects: dict[str, bool]
) -> dict[str, tuple[str, Deny | Ask]]:
    """By tool name, the strictest verdict and the mode that gave it."""
    found: dict[str, tuple[str, Deny | Ask]] = {}
    for mode in modes:
        for name in mode.names | effects.keys():
            verdict = mode.judge(name, effects.get(name, False))
            if verdict and (name not in found or _rank(verdict) > _rank(found[name][1])):
                found[name] = mode.name, verdict
    return found


def _rank(verdict: Deny | Ask) -> int:
    return 1 + verdict.stop if isinstance(verdict, Deny) else 0


def _names(mode: str, tools: tuple[str, ...]) -> frozenset[str]:
    for name in tools:
        if not isinstance(name, str):
            raise TypeError(f"hooks.{mode} takes tool names, one per argument, not {name!r}")
    return frozenset(tools)
