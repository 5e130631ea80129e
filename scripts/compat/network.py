"""The network that a case runs in."""

import ctypes
import json
import shutil
import socket
import subprocess
from pathlib import Path

from .case import Skipped

CLONE_NEWNET = 0x40000000
TCP_LISTEN = "0A"


def isolate() -> None:
    """Moves to a new network namespace with one Ethernet interface, if this process may."""
    if not shutil.which("ip") or ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        return
    script = """
        link set lo up
        link add eth0 type veth peer name wire0
        address add 198.51.100.1/24 dev eth0
        link set wire0 up
        link set eth0 up
    """
    subprocess.run(["ip", "-batch", "-"], input=script.strip() + "\n", text=True, check=True)


def own_address() -> str:
    if not shutil.which("ip"):
        raise Skipped("iproute2 is not installed")
    listing = subprocess.check_output("ip -json -4 address show up scope global".split())
    for interface in json.loads(listing):
        for address in interface.get("addr_info", []):
            if "local" in address:
                return address["local"]
    raise Skipped("the machine has no IPv4 address but loopback")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    """Asks the kernel: a server would take a trial connection for its client."""
    tables = [table for table in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if table.exists()]
    rows = (line.split() for table in tables for line in table.read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)
