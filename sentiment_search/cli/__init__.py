"""The command-line interface. No other package prints."""

from sentiment_search.cli.commands import main

__all__ = ["main"]
