#!/usr/bin/env python3
"""Converts events from JSON lines on standard input to what the app's old SDK posts. Needs Apache Thrift's package.

struct Device { 1: string imei, 2: string mac, 3: string android_id, 4: string maker, 5: string model }
struct Event { 1: i64 time, 2: string event, 3: string channel, 4: string ip, 5: Device device, 6: string referrer }
"""

import argparse
import importlib
import json
import sys
from typing import Any

FIELD_NAMES = {
    "event": ["time", "event", "channel", "ip", "device", "referrer"],
    "device": ["imei", "mac", "android_id", "maker", "model"],
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("protocol", choices=["binary", "compact"])
parser.add_argument("--framed", action="store_true", help="precede each event with its length")
options = parser.parse_args()

# The package has no type annotations.
protocol_name = f"T{options.protocol.title()}Protocol"
protocol_class = getattr(importlib.import_module(f"thrift.protocol.{protocol_name}"), protocol_name)
transports = importlib.import_module("thrift.transport.TTransport")
TType = importlib.import_module("thrift.Thrift").TType

transport = transports.TFileObjectTransport(sys.stdout.buffer)
if options.framed:
    transport = transports.TFramedTransport(transport)
protocol = protocol_class(transport)


def write_struct(struct_name: str, values: dict[str, Any]) -> None:
    protocol.writeStructBegin(struct_name)
    for name, value in values.items():
        field_type = {int: TType.I64, str: TType.STRING, dict: TType.STRUCT}[type(value)]
        protocol.writeFieldBegin(name, field_type, FIELD_NAMES[struct_name].index(name) + 1)
        if isinstance(value, dict):
            write_struct(name, value)
        elif isinstance(value, int):
            protocol.writeI64(value)
        else:
            protocol.writeString(value)
        protocol.writeFieldEnd()
    protocol.writeFieldStop()
    protocol.writeStructEnd()


for line in sys.stdin:
    write_struct("event", json.loads(line))
    transport.flush()
