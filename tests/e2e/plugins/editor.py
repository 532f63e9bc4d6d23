#!/usr/bin/env python3
"""A transform that changes, drops, rejects and renames, as its settings say."""

from framing import decode, encode, message, requests, send

SETTINGS = [
    {"name": "prefix", "type": "string", "doc": "Goes before each note.", "required": True},
    {"name": "drop", "type": "list", "doc": "The ids to leave out.", "default": ""},
    {"name": "reject", "type": "list", "doc": "The ids to reject.", "default": ""},
    {"name": "topic", "type": "string", "doc": "The new topic."},
    {"name": "pin", "type": "password", "doc": "Unused."},
]


def transform(config, body):
    kept, rejected = {}, []
    for record in decode(body).to_pylist():
        row, value = record["row"], record["value"]
        if str(value["id"]) in config.get("reject", "").split(","):
            rejected.append({"row": row, "reason": f"{value['id']} is unlucky"})
        elif str(value["id"]) not in config.get("drop", "").split(","):
            kept[row] = value | {"note": config["prefix"] + value["note"], "at": record["offset"]}
    header = {"rejected": rejected} | ({"topic": config["topic"]} if "topic" in config else {})
    return message(header, encode(list(kept), list(kept.values())) if kept else b"")


for request, body in requests():
    match request["op"]:
        case "describe":
            send(
                message(
                    {"protocol": 1, "kind": "transform", "name": "editor", "settings": SETTINGS}
                )
            )
        case "open":
            config = request["config"]
            send(message({}))
        case "transform":
            send(transform(config, body))
