"""What to say about data in a format that is not read."""

import re

from tensorwire._core.errors import shown

FORMATS_READ = "JSON, npy, npz, safetensors, Arrow IPC or Parquet"
_CONVERT_CSV = "convert it, as with pandas.read_csv(FILE).to_parquet(PATH)"
_CONVERT_LINES = (
    "convert it, unless each line is an object; a table takes those, and an op does under "
    "Content-Type: application/x-ndjson"
)
# Each key is a word in the media type.
CONVERSIONS = dict.fromkeys(["csv", "tab-separated"], _CONVERT_CSV)

_FOREIGN_SIGNATURES = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never loaded",
    (b"\x1f\x8b",): "gzip-compressed",
    (b"FEA1",): "Feather version 1",
    (b"\x89HDF",): "HDF5",
}
_HEAD_BYTES = 1 << 18
_FIELD = r'(?:"(?:[^"\\\n]|\\.)*+"|[^"\s,;{\[][^\s,;]*+)'
# These are tried in order on text that is not JSON.
_TABLES = [
    (
        # One value ends a line and another begins the next, with no comma between them.
        re.compile(r"\A\s*+[\[{](?s:.*?)[\]}][ \t\r]*+\n\s*+[\[{]"),
        "JSON Lines",
        _CONVERT_LINES,
    ),
    (
        re.compile(r"\A(?:\d+ \d+[ \r]*\n\S++ |[^\s\d\[{]\S*+(?: -?\d+\.\d\S*+){2})"),
        "word2vec or GloVe text",
        "convert it, as with numpy.save(PATH, KeyedVectors.load_word2vec_format(FILE).vectors) "
        "from gensim",
    ),
    (
        re.compile(rf"\A\s*+{_FIELD}?(?:[,;\t]|[ \r]*+\n\s*+[^\s\[{{]| ++[-\d])"),
        "CSV or another table in text",
        _CONVERT_CSV,
    ),
]


def foreign_format(head: bytes) -> str | None:
    """Give advice if the data has the signature of an unsupported binary format."""
    for signatures, kind in _FOREIGN_SIGNATURES.items():
        if head.startswith(signatures):
            return f"the data is {kind}; send {FORMATS_READ}"
    return None


def table_in_text(data: bytes) -> str | None:
    """Give advice if data that is not JSON looks like a table in another text format."""
    head = data[:_HEAD_BYTES]
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    for pattern, kind, remedy in _TABLES:
        if "\0" not in text and pattern.match(text):
            start = f"the data starts with {shown(text[:16])}"
            return f"{start} and looks like {kind}; send {FORMATS_READ}: {remedy}"
    return None
