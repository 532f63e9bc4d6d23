#!/usr/bin/env python3
"""A transform that only renames. A copy whose file name says so asks for keys and tombstones."""

import sys

from framing import message, requests, send

NAME = "keyed-renamer" if "keyed" in sys.argv[0] else "renamer"
DESCRIPTION = {"protocol": 1, "kind": "transform", "name": NAME, "needs_keys": "keyed" in NAME}

for request, body in requests():
    replies = {"describe": DESCRIPTION, "open": {}, "transform": {"topic": "events"}}
    send(message(replies[request["op"]], body))
