"""Simulated hosts: network namespaces, joined by links that can be cut. They need root."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

# A namespace ends by itself after this long, should its test be killed.
LIFETIME_S = 7200


def why_no_namespaces():
    """Return why this machine cannot make hosts, or None if it can."""
    if lacking := [name for name in ("unshare", "nsenter", "ip", "nft") if not shutil.which(name)]:
        return f"{lacking[0]} is not installed (util-linux, iproute2 and nftables are needed)"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True, timeout=30).returncode:
        return "making network namespaces needs root"
    return None


class Host:
    """The network namespace of a process. A command runs there if it starts with `prefix`."""

    def __init__(self, pid):
        self.pid = pid
        self.prefix = ["nsenter", f"--target={pid}", "--net"]

    def run(self, *command, **options):
        return subprocess.run(
            [*self.prefix, *command], check=True, timeout=30, text=True, **options
        ).stdout

    def configure(self, device, address):
        self.run("ip", "address", "add", f"{address}/24", "dev", device)
        self.run("ip", "link", "set", device, "up")

    def admit_only(self, *ports):
        """Set up a firewall that silently drops, and counts, connections to any other port."""
        opening = f"tcp dport {{ {', '.join(map(str, ports))} }} accept;" if ports else ""
        rules = f"""table inet wall {{ chain input {{ type filter hook input priority 0;
            iif lo accept; {opening} tcp flags & (syn | ack) == syn counter drop; }}; }}"""
        self.run("nft", "-f", "-", input=rules)

    def n_counted(self, table):
        """Return how many packets the counter in an nftables table has seen."""
        listing = self.run("nft", "list", "table", "inet", table, capture_output=True)
        return int(re.search(r"counter packets (\d+)", listing)[1])

    def cut(self, device):
        """Drop the device's packets during a `with` block, and tell neither end."""
        return self._filtering("cut", f"iifname {device} drop", f"oifname {device} drop")

    def damaging(self, device, ports):
        """Change four bytes of one large packet during a `with` block, without TCP noticing."""
        chosen = f"iifname {device} tcp sport {ports} meta length > 1400"
        once = "limit rate 1/hour burst 1 packets counter"
        return self._filtering("damage", f"{chosen} {once} @th,8000,32 set 0x55aa55aa", "")

    @contextlib.contextmanager
    def throttled(self, device, bytes_per_s):
        """Limit the rate at which the device sends during a `with` block."""
        limit = ["tbf", "rate", f"{bytes_per_s:.0f}bps", "burst", "16k", "latency", "100ms"]
        self.run("tc", "qdisc", "add", "dev", device, "root", *limit)
        yield
        self.run("tc", "qdisc", "delete", "dev", device, "root")

    @contextlib.contextmanager
    def _filtering(self, table, incoming, outgoing):
        rules = f"""table inet {table} {{
            chain input {{ type filter hook input priority -1; {incoming}; }};
            chain output {{ type filter hook postrouting priority 0; {outgoing}; }}; }}"""
        self.run("nft", "-f", "-", input=rules)
        yield
        self.run("nft", "delete", "table", "inet", table)


@contextlib.contextmanager
def new_host():
    """Yield a new host, which has only loopback until it is joined to another."""
    ours = Path("/proc/self/ns/net").readlink()
    with subprocess.Popen(["unshare", "--net", "sleep", str(LIFETIME_S)]) as holder:
        try:
            deadline = time.monotonic() + 30
            # Until `unshare` has acted, the host's commands would run in our own namespace.
            while Path(f"/proc/{holder.pid}/ns/net").readlink() == ours:
                assert time.monotonic() < deadline
                os.sched_yield()
            host = Host(holder.pid)
            host.run("ip", "link", "set", "lo", "up")
            yield host
        finally:
            holder.kill()


def join(first, second, device, subnet):
    """Link two hosts, and give them the addresses `subnet`.1 and `subnet`.2."""
    peer = ["peer", "name", device, "netns", str(second.pid)]
    first.run("ip", "link", "add", "name", device, "type", "veth", *peer)
    first.configure(device, f"{subnet}.1")
    second.configure(device, f"{subnet}.2")
