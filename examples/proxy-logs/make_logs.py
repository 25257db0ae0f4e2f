#!/usr/bin/env python3
"""Writes a proxy's gzip logs into DIRECTORY: delimited text from the site north, and XML from south.

Of every ten requests, one is for YouTube, one for the staff portal, one for another internal host and one for an image.
"""

import argparse
import gzip
import random
from datetime import datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

NAMES = ["Time", "Session", "Client IP", "Client Port", "URL", "Status", "Bytes", "Seconds"]
URLS = [
    "https://www.youtube.com/watch?v={number}&t=1",
    "http://portal.corp.example/",
    "http://wiki.corp.example/page/{number}",
    "http://img.site{site}.example/{number}/a.jpg?size=2",
    *["http://www.site{site}.example/articles/{number}?from=home"] * 6,
]
START = datetime(2026, 3, 1, 9)  # The proxy's local time, an hour ahead of UTC

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path)
parser.add_argument("--files", type=int, default=2, help="from each site, over 20 minutes")
parser.add_argument("--rows", type=int, default=100, help="in each file")
parser.add_argument("--sites", nargs="+", choices=["north", "south"], default=["north", "south"])
options = parser.parse_args()
options.directory.mkdir(parents=True, exist_ok=True)
generator = random.Random(1)


def generate_row(index: int) -> list[str]:
    time = START + timedelta(seconds=index * 1200 // (options.files * options.rows))
    user, site = generator.randrange(100_000), int(generator.paretovariate(0.3)) % 50_000
    return [
        str(time),
        f"sid={generator.getrandbits(32):08x}; uid={user}",
        f"10.{user >> 16}.{user >> 8 & 255}.{user & 255}",
        str(generator.randrange(1024, 65536)),
        URLS[index % 10].format(site=site, number=generator.randrange(10_000)),
        "200",
        str(generator.getrandbits(18)),
        f"0.{index % 100:03}",
    ]


def format_xml(rows: list[list[str]]) -> str:
    log = ElementTree.Element("log")
    for time, *cells in rows:
        request = ElementTree.SubElement(log, "request", time=time)
        for name, cell in zip(NAMES[1:], cells, strict=True):
            ElementTree.SubElement(request, name.replace(" ", "")).text = cell
    ElementTree.indent(log)
    return ElementTree.tostring(log, encoding="unicode") + "\n"


for file in range(options.files):
    for site_name in options.sites:
        rows = [generate_row(file * options.rows + row) for row in range(options.rows)]
        if site_name == "north":
            extension, text = "csv", "".join("|".join(row) + "\n" for row in [NAMES, *rows])
        else:
            extension, text = "xml", format_xml(rows)
        (options.directory / f"proxy-{site_name}-{file:05}.{extension}.gz").write_bytes(gzip.compress(text.encode(), 6))
