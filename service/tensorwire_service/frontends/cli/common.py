"""What the commands that use a server, or run embedded, share."""

import argparse
import os
import platform
from typing import TYPE_CHECKING

from tensorwire import Client

if TYPE_CHECKING:
    from ..embedded import Embedded


class UsageError(Exception):
    """A mistake on the command line."""


def add_target(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--url", help="a server; its key comes from TENSORWIRE_API_KEY")
    target.add_argument(
        "--data-dir",
        metavar="DIR",
        default=os.environ.get("TENSORWIRE_DATA_DIR") or None,
        help="without --url: where tables and pipelines are kept (default: the user's data folder)",
    )


def connect(options: argparse.Namespace) -> "Client | Embedded":
    if options.url is None:
        if platform.system() == "Windows":
            raise UsageError("on Windows this command works only on a server, so give it --url")
        from ..embedded import Embedded

        return Embedded(options.data_dir)
    try:
        return Client(options.url, os.environ.get("TENSORWIRE_API_KEY") or None, timeout=3600)
    except ValueError as cause:
        raise UsageError(str(cause)) from None
