#!/usr/bin/env python3
"""Writes a vendor's gzip files into DIRECTORY, and prints what usage_1h must then contain."""

import argparse
import gzip
import json
import random
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

HEADER = "Start Time|MSISDN|IMEI|Handset|ECI|User IP|Domain|App Type|UL Bytes|DL Bytes|RAT"
START = datetime(2026, 3, 1, 8, 50)  # The vendor's local time, 8 hours ahead of UTC

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path)
parser.add_argument("--files", type=int, default=20, help="over 20 minutes")
parser.add_argument("--rows", type=int, default=200, help="in each file")
parser.add_argument("--subscribers", type=int, default=3000)
options = parser.parse_args()
options.directory.mkdir(parents=True, exist_ok=True)

generator = random.Random(1)
users: dict[int, set[int]] = defaultdict(set)
traffic: dict[int, int] = defaultdict(int)
for file in range(options.files):
    lines = [HEADER]
    for row in range(options.rows):
        time = START + timedelta(seconds=(file * options.rows + row) * 1200 // (options.files * options.rows))
        user, site, down = generator.randrange(options.subscribers), int(generator.paretovariate(0.7)) % 5000, generator.getrandbits(20)
        phone = "unknown" if row == 100 and file % 10 == 0 else f"86139{user:08}"
        lines.append(
            f"{time}|{phone}|35{user * 7919:013}|Model {user % 200}|{46000 + user % 900}|"
            f"10.{user >> 16}.{user >> 8 & 255}.{user & 255}|Site{site}.example|App {site % 20}|{down // 9}|{down}|6"
        )
        if phone != "unknown":
            users[time.hour].add(user)
            traffic[time.hour] += down
    (options.directory / f"xdr-{file:05}.csv.gz").write_bytes(gzip.compress("\r\n".join([*lines, ""]).encode(), 6))

for hour in sorted(users):
    start = f"2026-03-01T{hour - 8:02}:00:00Z"
    print(json.dumps({"window_start": start, "users": len(users[hour]), "bytes_down": traffic[hour]}))
