#!/usr/bin/env python3
"""Prints an app's events of the two days before today, as JSON lines.

Users 0-39 are active on the first day and 20-59 on the second. A farm adds 12 emulators on the second.
"""

import json
import time

DAY = 86400
FIRST_DAY = (int(time.time()) // DAY - 2) * DAY
MODELS = [("Xiaomi", "M1"), ("XIAOMI", "MI-ONE Plus"), ("Meizu", "m1"), ("samsung", "SM-G991B")]


def print_event(second: int, channel: str, ip: str, **device: str) -> None:
    event = {"time": FIRST_DAY + second, "event": "view", "channel": channel, "ip": ip, "device": device}
    referrer = {"referrer": "https://ads.example/click?id=7&utm_campaign=spring%20sale"} if channel == "ads" else {}
    print(json.dumps(event | referrer))


for day in range(2):
    for user in range(20 * day, 20 * day + 40):
        noon, channel, (maker, model) = day * DAY + DAY // 2 + user, "store" if user % 2 else "ads", MODELS[user % 4]
        # A third hide their MAC. The others are reset overnight, which changes the Android id.
        hides_mac = user % 3 == 0
        mac = "02:00:00:00:00:00" if hides_mac else f"00:00:5E:00:53:{user:02X}"
        ids = {"maker": maker, "model": model, "mac": mac, "android_id": f"{user:08x}{0 if hides_mac else day:08x}"}
        # On the second day the app may no longer read the IMEI.
        print_event(noon, channel, f"203.0.113.{user}", **ids, **({} if day else {"imei": f"35{user:013}"}))
        for delay in (60, 120):
            print_event(noon + delay, channel, f"{'192.0.2' if user < 30 else '198.51.100'}.{user}", **ids)

for emulator in range(12):
    print_event(DAY + emulator, "farm", "203.0.113.250", imei="0" * 15, android_id=f"ff{emulator:014x}", model="sdk_phone")
