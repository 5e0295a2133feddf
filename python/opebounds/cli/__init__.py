"""The command line. Heavy imports wait inside the commands, so that help is quick."""

from opebounds.cli.commands import main

__all__ = ["main"]
