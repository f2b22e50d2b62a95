"""Checks that a description is valid OpenAPI, and that some exchanges, a success for each operation among them, fit it.

A reply may have no key that the description lacks.
"""

import json
import sys
from pathlib import Path
from urllib.parse import parse_qs

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate


def closed(part):
    if isinstance(part, list):
        return [closed(inner) for inner in part]
    if not isinstance(part, dict):
        return part
    shut = {"additionalProperties": False} if "properties" in part else {}
    return {key: closed(inner) for key, inner in part.items()} | shut


record = json.loads(Path(sys.argv[1]).read_text())
validate(record["description"])
description = closed(record["description"])
untried = {(method, path) for path, item in description["paths"].items() for method in item if method != "parameters"}
for exchange in record["exchanges"]:
    method, path = exchange["call"].lower().split()
    operation = description["paths"][path][method]
    assert set(parse_qs(exchange["query"])) <= {it["name"] for it in operation.get("parameters", [])}, exchange
    response = operation["responses"].get(str(exchange["status"]))
    assert response, f"its status is not described: {exchange}"
    if "$ref" in response:
        response = description["components"]["responses"][response["$ref"].split("/")[-1]]
    (content,) = response["content"].values()
    Draft202012Validator(content["schema"] | {"components": description["components"]}).validate(exchange["reply"])
    if exchange["status"] == 200:
        untried.discard((method, path))
assert not untried, f"these never succeeded: {untried}"
