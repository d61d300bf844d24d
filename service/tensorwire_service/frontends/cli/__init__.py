"""The `tensorwire` command. Each subcommand imports what it needs only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence

from tensorwire import TensorwireError, __version__

from . import ops, pipelines, run, serve, tables
from .common import UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tensorwire", description="Sequence, indexing and ordering ops on tensors."
    )
    parser.add_argument("--version", action="version", version=f"tensorwire {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (serve, run, ops, tables, pipelines):
        command.add_parser(commands)
    # With subcommands, argparse cannot take positional arguments that follow an option.
    options, rest = parser.parse_known_args(arguments)
    if rest and (not hasattr(options, "arguments") or any(word[:1] == "-" for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        options.arguments += rest
    try:
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TensorwireError, UsageError) as failure:
        return _failed(str(failure))
    except OSError as failure:
        path = failure.filename
        return _failed(f"{path}: {failure.strerror}" if path else str(failure))
    except KeyboardInterrupt:
        return 130
    return 0


def _failed(message: str) -> int:
    print(f"tensorwire: error: {message}", file=sys.stderr)
    return 1
