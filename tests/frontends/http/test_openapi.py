"""What a client that is generated from the OpenAPI document can rely on."""

import pytest

from support.checks import assert_problem
from tensorwire_service.ops.catalog import OPS


@pytest.fixture(scope="module")
def document(http):
    return http.get("/openapi.json").json()


def reply_schemas(document, name):
    content = document["paths"][f"/v1/ops/{name}"]["post"]["responses"]["200"]["content"]
    return [each["schema"] for each in content.values()]


@pytest.mark.parametrize(
    ("method", "path", "statuses"),
    [
        ("post", "/v1/tables/{name}/delete", {"200"}),
        ("delete", "/v1/tables/{name}", {"204"}),
        ("get", "/v1/tables/{name}", {"200", "304"}),
        ("get", "/v1/tables/{name}/data", {"200", "304"}),
        ("get", "/v1/pipelines/{name}", {"200", "304"}),
    ],
)
def test_the_statuses_that_are_no_errors(document, method, path, statuses):
    assert set(document["paths"][path][method]["responses"]) == statuses | {"4XX", "5XX"}


def test_each_op_names_its_outputs(http, document):
    for name, op in OPS.items():
        schema, *others = reply_schemas(document, name)
        # A typed client takes their union, on which `data.values` has to compile.
        assert others and all(each == schema for each in others)
        query = {n: str(given) for n, given in op.example.attributes.items()}
        reply = http.post(f"/v1/ops/{name}", params=query, json=op.example.inputs).json()
        assert reply.keys() >= {*schema.get("required", ())}
        for output, value in reply.items():
            named = schema.get("additionalProperties") or schema["properties"][output]
            kinds = ("Result", "Ragged" if "offsets" in value else "Tensor")
            assert named["$ref"].rpartition("/")[2] in kinds
    wanted = {"topk": ["values", "indices"], "cntk.unpack": ["data"], "mxnet.topk": []}
    assert {name: reply_schemas(document, name)[0]["required"] for name in wanted} == wanted


def test_shape_is_an_array_in_the_form_that_is_declared(http, document):
    parameters = document["paths"]["/v1/ops/reshape"]["post"]["parameters"]
    [shape] = [each for each in parameters if each["name"] == "shape"]
    assert shape["schema"]["type"] == "array" and not {"style", "explode"} & shape.keys()
    body = {"x": [1, 2, 3, 4]}
    for query, sizes in [
        ("shape=2&x=x&shape=-1", [2, 2]),
        ("shape=4", [4]),
        ("shape=[1,4]", [1, 4]),
    ]:
        assert http.post(f"/v1/ops/reshape?{query}", json=body).json()["out"]["shape"] == sizes
    for path, words in [("reshape?shape=2&shape=two", "integer"), ("topk?k=1&k=2", "twice")]:
        assert_problem(http.post(f"/v1/ops/{path}", json=body), 422, "invalid_attribute", words)


def test_a_null_that_is_not_the_default_is_declared_as_text(document):
    parameters = document["paths"]["/v1/ops/sort"]["post"]["parameters"]
    [axis] = [each["schema"] for each in parameters if each["name"] == "axis"]
    assert axis["anyOf"] == [{"type": "integer"}, {"type": "string", "enum": ["null"]}]


def test_the_optional_parts_of_a_plan_have_no_default(document):
    for name in ("Plan", "StepModel"):
        properties = document["components"]["schemas"][name]["properties"]
        assert not any("default" in each for each in properties.values())


@pytest.mark.parametrize("entry", [1, True, "a"])
def test_a_null_entry_of_a_reply_is_declared(http, document, entry):
    reply = http.post("/v1/ops/reshape?shape=2", json={"x": [entry, None]}).json()
    assert reply["out"]["data"] == [entry, None]
    schemas = document["components"]["schemas"]
    assert "null" in schemas["Tensor"]["properties"]["data"]["items"]["type"]
    assert any("null" in each["type"] for each in schemas["NestedResult"]["anyOf"])
