"""A sink plugin that keeps each `write` as it came, in a file of its own under `probe.path`.

Unlike files and tables, these show keys, tombstones and offsets. It imports little, since every
connector starts one.
"""

import json
import struct
import sys

DESCRIPTION = {
    "protocol": 1,
    "kind": "sink",
    "name": "probe",
    "needs_keys": True,
    "settings": [{"name": "probe.path", "type": "string", "doc": "A folder.", "required": True}],
}


def serve(requests, replies):
    folder, checkpoint, writes = None, None, 0
    while lengths := requests.read(8):
        header, body = map(requests.read, struct.unpack("<II", lengths))
        request, reply = json.loads(header), {}
        match request["op"]:
            case "describe":
                reply = DESCRIPTION
            case "open":
                folder = request["config"]["probe.path"]
            case "load":
                reply = {"checkpoint": checkpoint}
            case "write":
                writes += 1
                with open(f"{folder}/{writes}", "xb") as file:
                    file.write(json.dumps(request["topic"]).encode() + b"\n" + body)
            case "commit":
                checkpoint, reply = request["checkpoint"], {"committed": True}
        text = json.dumps(reply).encode()
        replies.write(struct.pack("<II", len(text), 0) + text)
        replies.flush()


if __name__ == "__main__":
    serve(sys.stdin.buffer, sys.stdout.buffer)
