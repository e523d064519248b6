"""The usual workload over a link with 20 ms of delay. It needs a network namespace of its own."""

import fcntl
import os
import select
import struct
import subprocess
import time
from collections import deque
from dataclasses import replace
from multiprocessing import Process
from pathlib import Path

import throughput
from database import Database

ROUND_TRIP = 0.020
NEAR, FAR = "198.18.0.1", "198.18.0.2"
TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001


def postgres(server: Database, rounds: int) -> None:
    with Path("/dev/net/tun").open("r+b", buffering=0) as device:
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"far", IFF_TUN_NO_PI))
        subprocess.run(["ip", "address", "add", NEAR, "peer", FAR, "dev", "far"], check=True)
        subprocess.run(["ip", "link", "set", "far", "up", "mtu", "65000", "txqueuelen", "30000"], check=True)
        with Path(server.sql("SHOW hba_file;")).open("a") as rules:
            rules.write(f"host all all {FAR}/32 md5\n")
        server.sql("SELECT pg_reload_conf();")
        mirror = Process(target=reflect, args=(device.fileno(),), daemon=True)
        mirror.start()
        throughput.postgres(replace(server, host=FAR), rounds, every_peer=False)
        mirror.kill()


def reflect(device: int) -> None:
    """Sends each packet back later with its addresses swapped, so that both ends' TCP sees the delay."""
    os.set_blocking(device, False)
    held: deque[tuple[float, bytes]] = deque()
    while True:
        select.select([device], [], [], max(held[0][0] - time.monotonic(), 0) if held else None)
        try:
            while packet := os.read(device, 65536):
                swapped = packet[:12] + packet[16:20] + packet[12:16] + packet[20:]
                held.append((time.monotonic() + ROUND_TRIP / 2, swapped))
        except BlockingIOError:
            while held and held[0][0] <= time.monotonic():
                os.write(device, held.popleft()[1])
