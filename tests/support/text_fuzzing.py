"""Plans whose text a seeded generator has written, and often damaged."""

from tensorwire_service.ops.catalog import OPS

HEADERS = {"content-type": "application/json", "accept": "application/json; shape=nested"}
TABLE = {
    "id": [7, 8],
    "kind": ["a", "b"],
    "tags": [["a"], ["b", "c"]],
    "v": [[1.0, 2.0], [3.0, 4.0]],
}
# A refusal names its place, unless it is about the outputs or a text that is only a name.
PLACED = r"step (s|t) \(.*at line \d+, column \d+: |^outputs?\b|^the plan|^the body"

_ATOMS = [
    *("x", "x", "x", "i", "i", "r", "k", "k", "words", "nothing", "absent", "best", "s", "t"),
    *("items.id", "items.kind", "items.tags", "items.v", "items.nope", "best.indices", "x.shape"),
    *("0", "1", "-1", "2", "0.5", "True", "None", "'a'", "'$k'", "'1'", "...", "1e999", "1j"),
    *("[0]", "[]", "[[1], []]", "['a', 1]", "(0, 1)", "[k, -1]", "[None]", "b'a'", "'\\ud800'"),
    *(str(2**31), str(2**63), str(10**300), "0x" + "f" * 400, 'column("items", "v")', "é", "ﬁ"),
]
_OPERATORS = [
    *"+-*/%@&|^<",
    *("//", "**", "<<", "<=", "==", "!=", "and", "or", "in", "not in", "is", "is not"),
]
_SCRAPS = [
    *"()[]{},:.=*#\\'\"\n\r\t\f\0 ;$@`!_",
    *(
        "\ud800",
        "\ufeff",
        "\u2028",
        "\U0001d431",
        "\uff34rue",
        "'''",
        "'\\d'",
        "1if",
        "1or",
        "f'{x}'",
        "**",
    ),
    *(" if x else ", " for x in ", "lambda: ", ":=", "await ", "yield ", "__import__('os')"),
    *(".__class__", ".T", ".mean()", "np.", "\\\n", "\\N{", "not "),
]


def expression(rng, depth):
    def inner():
        return expression(rng, depth - 1)

    kind = rng.random()
    if depth <= 0 or kind < 0.2:
        return rng.choice(_ATOMS)
    if kind < 0.5:
        return rng.choice(["({} {} {})", "{} {} {}"]).format(
            inner(), rng.choice(_OPERATORS), inner()
        )
    if kind < 0.6:
        return rng.choice(["-{}", "~{}", "(not {})", "{}.T", "{}.values", "[{}]"]).format(inner())
    if kind < 0.72:
        forms = ["{}", "{}", ":", "{}:", ":{}", "::{}", "None"]
        key = ", ".join(rng.choice(forms).format(inner()) for _ in range(rng.randint(1, 2)))
        return f"{inner()}[{key}]"
    op = rng.choice(list(OPS.values()))
    arguments = [inner() for slot in op.inputs.values() if slot.required or rng.random() < 0.2]
    attributes = {name: repr(given) for name, given in op.example.attributes.items()}
    attributes |= {name: inner() for name in op.attributes.parameters if rng.random() < 0.15}
    return f"{op.name}({', '.join([*arguments, *map('='.join, attributes.items())])})"


def text(rng):
    written = expression(rng, rng.randint(0, 3))
    for _ in range(rng.choice([0, 0, 0, 0, 1, 3])):
        at = rng.randrange(len(written) + 1)
        written = written[:at] + rng.choice(_SCRAPS) + written[at + rng.choice([0, 0, 1, 4]) :]
    if rng.random() < 0.02:
        before, after = rng.choice([("-", ""), ("(", ")"), ("", "+x"), ("", " or x"), ("", "[0]")])
        count = rng.choice([63, 65, 200, 5000, 70_000])
        written = before * count + written + after * count
    return written


def request(rng):
    """The body for `/v1/run`."""
    first = rng.choice(["x", "k", "items.v", "2", "[1, 0]", "unstack(x)"])
    steps = [
        {"id": "best", "expr": "topk(x, k=1)"},
        {"id": "s", "expr": text(rng) if rng.random() < 0.1 else first},
        {"id": "t", "expr": text(rng)},
        # It is not run, but makes sure that each input is used.
        {"id": "used", "expr": "stack(x, i, r)"},
    ]
    params = {"k": 1, "words": ["a"], "nothing": None}
    inputs = {"x": [[1.0, 2.0], [4.0, 3.0]], "i": [1, 0], "r": [[1.0], [2.0, 3.0]]}
    return {"plan": {"steps": steps, "outputs": {"t": "t"}, "params": params}, "inputs": inputs}
