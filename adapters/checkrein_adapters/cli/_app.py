"""The commands, gathered into one program."""

import os
import sys
from typing import Annotated

import typer

from checkrein import Halted, StopReason
from checkrein_adapters.cli._commands.backtest import backtest
from checkrein_adapters.cli._commands.budgets import budgets
from checkrein_adapters.cli._commands.cancel import cancel
from checkrein_adapters.cli._commands.chat import chat
from checkrein_adapters.cli._commands.decide import answer, approve, decline
from checkrein_adapters.cli._commands.demo import demo
from checkrein_adapters.cli._commands.erase import erase
from checkrein_adapters.cli._commands.halts import halt, halts, lift
from checkrein_adapters.cli._commands.load import load
from checkrein_adapters.cli._commands.mcp import mcp
from checkrein_adapters.cli._commands.pending import pending
from checkrein_adapters.cli._commands.prune import prune
from checkrein_adapters.cli._commands.recover import recover
from checkrein_adapters.cli._commands.run import run
from checkrein_adapters.cli._commands.runs import runs
from checkrein_adapters.cli._commands.serve import serve
from checkrein_adapters.cli._commands.settle import settle, unsettled
from checkrein_adapters.cli._commands.show import show
from checkrein_adapters.cli._commands.verify import verify
from checkrein_adapters.cli._commands.worker import worker
from checkrein_adapters.cli._errors import EXIT_CODES, HALTED, CommandError, explain
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._signals import Interrupted

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they can show locals, and locals can hold keys
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command()(chat)
app.command()(runs)
app.command()(show)
app.command()(pending)
app.command()(approve)
app.command()(decline)
app.command()(answer)
app.command()(cancel)
app.command()(halt)
app.command()(halts)
app.command()(lift)
app.command()(unsettled)
app.command()(settle)
app.command()(recover)
app.command()(verify)
app.command()(prune)
app.command()(erase)
app.command()(budgets)
app.command()(backtest)
app.command()(serve)
app.command()(mcp)
app.command()(worker)
app.command()(load)
app.command()(demo)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        Screen(1).say(f"checkrein {version('checkrein')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run LLM agents that are bounded, cancellable and traced."""


def _fill_closed_streams() -> None:
    """Otherwise the next file or socket to be opened would become stdin, stdout or stderr."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    _fill_closed_streams()
    try:
        app(prog_name="checkrein")
    except CommandError as error:
        Screen(2).error(str(error))
        sys.exit(error.code)
    except Halted as refusal:
        Screen(2).error(explain(refusal))
        sys.exit(HALTED)
    except Interrupted:
        sys.exit(EXIT_CODES[StopReason.CANCELLED])
