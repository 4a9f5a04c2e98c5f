"""The `checkrein` command. See docs/cli.md."""

from checkrein_adapters.cli._app import main

__all__ = ["main"]
