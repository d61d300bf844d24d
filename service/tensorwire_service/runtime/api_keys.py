"""Parses the API keys in a variable or a file, and refuses anything that may be a comment."""

import re

_COMMENT = re.compile(r"(?<![^\s,])#.*")
_QUOTES = "\"'"
# This matches a bearer token of RFC 6750.
_PLAIN_KEY = re.compile(r"[A-Za-z0-9._~+/-]+=*")
# This matches another language's comment, a heading, a list or an unexpanded variable.
_NO_KEY = re.compile(r"(;|//|/\*|--|[\[{(<]|\$[{(]).*|\W+")
_QUOTED_PHRASE = re.compile(r"""(?<![^\s,])["'][^"',]*[^"',\s]\s+[^"',\s]""")


def parse_api_keys(text: str, source: str) -> list[str]:
    """Commas or white space separate keys, and a word that starts with # begins a comment."""
    keys = []
    # Files that were joined have a byte order mark in the middle.
    for number, line in enumerate(re.split(r"\r\n?|\n", text.replace("\ufeff", " ")), 1):
        line = _COMMENT.sub("", line)
        words = [word.strip(_QUOTES) for word in line.replace(",", " ").split()]
        words = [word for word in words if word]
        if _is_unclear(line, words):  # The message omits the line, which may be secret.
            raise ValueError(
                f"line {number} of {source} is not just keys in UTF-8: give each its own line, "
                "start it with a letter or a digit, and put a space and # before a comment"
            )
        keys += words
    if not keys:  # An empty secret must not leave the server open.
        raise ValueError(f"{source} is set, but holds no key; give it one, or unset it")
    return keys


def _is_unclear(line: str, words: list[str]) -> bool:
    if any(_NO_KEY.fullmatch(word) or not word.isprintable() for word in words):
        return True
    # `ops: KEY`, `KEY (revoked)`, `KEY# old` and `export NAME=KEY` each have an odd word.
    is_spaced = len(line.split()) > 1
    return is_spaced and bool(
        _QUOTED_PHRASE.search(line) or not all(map(_PLAIN_KEY.fullmatch, words))
    )
