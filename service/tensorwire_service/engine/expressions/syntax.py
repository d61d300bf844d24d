"""Reads an expression's text as a syntax tree, and tells where each part of it stands."""

import ast
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tensorwire._core.errors import TensorwireError, error

from ..plan_model import Origin

MAX_BYTES = 64 << 10
MAX_LEVELS = 64
TOO_DEEP = f"an expression nests at most {MAX_LEVELS} levels deep; split it into steps"

_FILE_NAME = "<tensorwire expression>"
_LONGEST_FRAGMENT = 72
# An unclosed string runs to the end of the text, so that no character is scanned twice.
_TOKEN = re.compile(
    rb"""
      (?P<string> (?P<quote> "{3} | '{3} | " | ' ) (?: \\. | (?!(?P=quote)) . )*+ (?P=quote)? )
    | (?P<line_break> \\? [\r\n] )
    | (?P<opening> [(\[] )
    | (?P<closing> [)\]] )
    | (?P<comment> \# )
    | (?P<brace> \{ )
    | (?P<formatted> \b (?i: r? [ft] r? ) (?= ["'] ) )
    """,
    re.VERBOSE | re.DOTALL,
)
# A comment could hide the rest of a filter. The others can keep Python's parser busy for long.
_REFUSED_TOKENS = {
    "comment": "comments are not allowed",
    "brace": "sets and dicts are not allowed; write a list",
    "formatted": "f-strings are not allowed; give the text as a parameter",
}
# Python joins such strings, so a lost comma, or SQL's 'O''Brien', would give another word.
_ONLY_A_PREFIX = re.compile(rb"\s*+[bBrRuU]{0,2}")
_ADJACENT = "two strings stand side by side; put a comma between them, or write a quote as \\'"
# In Python 3.11, two threads that build syntax trees at once can corrupt a shared counter.
_PARSING = threading.Lock()


class ParsedText:
    """`step` is the id of the step that has the text."""

    def __init__(self, step: str, text: str) -> None:
        self._step = step
        self._bytes = text[: MAX_BYTES + 1].encode(errors="replace")
        if len(self._bytes) > MAX_BYTES:
            detail = f"an expression has at most {MAX_BYTES:,} bytes; send long lists as inputs"
            raise self._refusal_at(0, detail, "limit_exceeded")
        if found := re.search("[\0\ud800-\udfff]", text):
            start = len(text[: found.start()].encode())
            raise self._refusal_at(start, f"the character {found[0]!a} is not allowed")
        line = self._on_one_line()
        self._line = line.lstrip()
        self._indent = len(line) - len(self._line)
        self.tree = self._parse(self._line.decode())

    def _on_one_line(self) -> bytes:
        """The text with spaces for its line breaks, so that it may break anywhere."""
        line, depth, string_end = bytearray(self._bytes), 0, 0
        for token in _TOKEN.finditer(self._bytes):
            kind, (start, end) = token.lastgroup, token.span()
            depth += (kind == "opening") - (kind == "closing")
            if depth > MAX_LEVELS:
                raise self._refusal_at(start, TOO_DEEP)
            if kind == "line_break":
                line[start:end] = b" " * (end - start)
            elif kind == "string" and re.search(rb"[\r\n]", token[0]):
                raise self._refusal_at(start, r"a string ends on its own line; write a break as \n")
            elif kind in _REFUSED_TOKENS:
                raise self._refusal_at(start, _REFUSED_TOKENS[kind])
            elif kind == "string":
                if string_end and _ONLY_A_PREFIX.fullmatch(line, string_end, start):
                    raise self._refusal_at(start, _ADJACENT)
                string_end = end
        return bytes(line)

    def _parse(self, line: str) -> ast.expr:
        try:
            with _PARSING:
                # What Python only warns of, such as "\d", is then refused and not logged.
                warnings.filterwarnings("error", module=_FILE_NAME)
                return ast.parse(line + "\n", _FILE_NAME, "eval").body
        except SyntaxError as failure:
            before, detail = line[: (failure.offset or 0) - 1], failure.msg[:200]
            if detail == "invalid syntax":
                detail += "; the syntax is Python's, with ==, and, or and not"
            elif detail.startswith("leading zeros"):  # Python's own advice is about octal.
                detail = "a number has no leading zero; dates and text need quotes: '2025-03-01'"
        except ValueError as failure:  # Such as a name that Python normalises to True.
            before, detail = "", str(failure)[:200]
        except (RecursionError, MemoryError):  # The parser raises either when it nests too deeply.
            before, detail = "", TOO_DEEP
        raise self._refusal_at(self._indent + len(before.encode()), detail)

    def between(self, left: ast.expr, right: ast.expr) -> bytes:
        return self._line[left.end_col_offset : right.col_offset].strip()

    def written(self, node: ast.expr | ast.keyword) -> str:
        return self._line[node.col_offset : node.end_col_offset].decode()

    def origin(self, node: ast.expr | ast.keyword) -> Origin:
        return self._origin_at(self._indent + node.col_offset, self.written(node))

    def refusal(self, node: ast.expr | ast.keyword, detail: str) -> TensorwireError:
        return error("invalid_plan", f"{self.origin(node).title()}: {detail}")

    @contextmanager
    def placing(self, node: ast.expr) -> Iterator[None]:
        """Errors that are raised inside begin with the node's place."""
        try:
            yield
        except TensorwireError as failure:
            raise error(failure.code, f"{self.origin(node).title()}: {failure.detail}") from None

    def _refusal_at(self, start: int, detail: str, code: str = "invalid_plan") -> TensorwireError:
        rest = self._bytes[start:].decode(errors="replace")
        return error(code, f"{self._origin_at(start, rest).title()}: {detail}")

    def _origin_at(self, start: int, fragment: str) -> Origin:
        before = self._bytes[:start].decode()
        if len(fragment) > _LONGEST_FRAGMENT:
            fragment = fragment[: _LONGEST_FRAGMENT - 3] + "..."
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        return Origin(self._step, line, column, fragment)
