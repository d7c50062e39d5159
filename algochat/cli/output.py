"""What a program sees: one JSON object a line."""

import json
from typing import Any

SCHEMA_VERSION = 1


def fields_of(result: object) -> dict[str, Any]:
    from pydantic_core import to_jsonable_python

    return dict(to_jsonable_python(result, inf_nan_mode="null"))


def emit(fields: dict[str, Any]) -> None:
    print(json.dumps({"schema_version": SCHEMA_VERSION} | fields), flush=True)
