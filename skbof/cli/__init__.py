"""The ``skbof`` command. A subcommand's module is imported only after the arguments are parsed."""

from skbof.cli._main import main

__all__ = ["main"]
