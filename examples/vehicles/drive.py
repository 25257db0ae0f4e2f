#!/usr/bin/env python3
"""Connects trackers to a local PORT, all at once, and sends a fix for each of the last minutes.

Vehicle N starts at 48°N and drives north by (N mod 3 + 1) tenths of an arc minute between fixes.
"""

import argparse
import functools
import operator
import resource
import socket
import time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("port", type=int, nargs="?", default=5010)
parser.add_argument("--vehicles", type=int, default=3)
parser.add_argument("--fixes", type=int, default=101, help="up to 200")
parser.add_argument("--pause", type=float, default=0, help="seconds between a vehicle's fixes")
options = parser.parse_args()

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
trackers = [socket.create_connection(("127.0.0.1", options.port)) for _ in range(options.vehicles)]
for number, tracker in enumerate(trackers):
    tracker.sendall(f"van-{number}\r\n".encode())

start = time.time() - 60 * options.fixes
for fix in range(options.fixes):
    clock, date = time.strftime("%H%M%S %d%m%y", time.gmtime(start + 60 * fix)).split()
    sentences = []
    for speed in (1, 2, 3):
        body = f"GPRMC,{clock},A,48{fix * speed / 10:07.4f},N,01130.0000,E,{6 * speed}.0,0.0,{date},,"
        sentences.append(f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\r\n".encode())
    for number, tracker in enumerate(trackers):
        tracker.sendall(sentences[number % 3])
    time.sleep(options.pause)
for tracker in trackers:
    tracker.close()
