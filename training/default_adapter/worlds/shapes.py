"""The ways in which tools write their results. Each world uses one shape of each kind."""

import json
from typing import Any


def rows(shape: str, plural: str, records: list[dict[str, Any]]) -> Any:
    if shape == "lines":
        return "\n".join(map(_as_text, records)) or f"No {plural} found."
    if shape == "keyed" and records and len(records[0]) > 1:
        key, *rest = records[0]
        return {str(r[key]): r[rest[0]] if len(rest) == 1 else {k: r[k] for k in rest} for r in records}
    return {
        "named": {plural.replace(" ", "_"): records},
        "counted": {"count": len(records), "results": records},
        "enveloped": {"ok": True, "data": records},
    }.get(shape, records)


def record(shape: str, noun: str, fields: dict[str, Any]) -> Any:
    return {
        "named": {noun.replace(" ", "_"): fields},
        "enveloped": {"ok": True, "data": fields},
        "text": _as_text(fields),
    }.get(shape, fields)


def value(shape: str, key: str, amount: Any, unit: str) -> Any:
    return {
        "named": {key: amount},
        "with_unit": {"value": amount, "unit": unit} if unit else {"result": amount},
        "text": f"{amount} {unit}" if unit else _as_text({key: amount}),
    }.get(shape, amount)


def done(shape: str, status: str) -> Any:
    return {
        "word": "OK",
        "flag": {"success": True},
        "status": {"status": status},
        "sentence": f"{status.capitalize()}.",
        "code": {"code": 200, "message": status},
    }.get(shape, True)


def error(shape: str, message: str) -> Any:
    return {
        "flag": {"success": False, "message": message},
        "status": {"status": "failed", "detail": message},
    }.get(shape, f"Error: {message}")


def _as_text(fields: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {v if isinstance(v, str) else json.dumps(v)}" for key, v in fields.items())
