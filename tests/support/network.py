"""Hosts of our own: network namespaces, joined by links that can be cut. They need root."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

LIFETIME_S = 7200


def why_no_namespaces():
    if lacking := [name for name in ("unshare", "nsenter", "ip", "nft") if not shutil.which(name)]:
        return f"{lacking[0]} is not installed (util-linux, iproute2 and nftables are needed)"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True, timeout=30).returncode:
        return "making network namespaces needs root"
    return None


class Host:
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
        """A firewall that drops, without an answer, any other connection from outside."""
        opening = f"tcp dport {{ {', '.join(map(str, ports))} }} accept;" if ports else ""
        rules = f"""table inet wall {{ chain input {{ type filter hook input priority 0;
            iif lo accept; {opening} tcp flags & (syn | ack) == syn counter drop; }}; }}"""
        self.run("nft", "-f", "-", input=rules)

    def n_counted(self, table):
        listing = self.run("nft", "list", "table", "inet", table, capture_output=True)
        return int(re.search(r"counter packets (\d+)", listing)[1])

    def cut(self, device):
        """Packets vanish, and neither end is told."""
        return self._filtering("cut", f"iifname {device} drop", f"oifname {device} drop")

    def damaging(self, device, ports):
        """Four bytes of one large packet are changed, in a way that TCP does not notice."""
        chosen = f"iifname {device} tcp sport {ports} meta length > 1400"
        once = "limit rate 1/hour burst 1 packets counter"
        return self._filtering("damage", f"{chosen} {once} @th,8000,32 set 0x55aa55aa", "")

    @contextlib.contextmanager
    def throttled(self, device, bytes_per_s):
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
    ours = Path("/proc/self/ns/net").readlink()
    with subprocess.Popen(["unshare", "--net", "sleep", str(LIFETIME_S)]) as holder:
        try:
            deadline = time.monotonic() + 30
            # Until then, its commands would run in this machine's own namespace.
            while Path(f"/proc/{holder.pid}/ns/net").readlink() == ours:
                assert time.monotonic() < deadline
                os.sched_yield()
            host = Host(holder.pid)
            host.run("ip", "link", "set", "lo", "up")
            yield host
        finally:
            holder.kill()


def join(first, second, device, subnet):
    """`first` becomes `subnet`.1 and `second` `subnet`.2."""
    peer = ["peer", "name", device, "netns", str(second.pid)]
    first.run("ip", "link", "add", "name", device, "type", "veth", *peer)
    first.configure(device, f"{subnet}.1")
    second.configure(device, f"{subnet}.2")
