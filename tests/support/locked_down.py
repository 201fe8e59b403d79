"""Run a command as on a compute node: `python locked_down.py READ_ONLY_FOLDER... -- COMMAND...`.

The folders are mounted read-only, and every file lock fails with NERSC's error 524. It needs root
and x86-64, and affects only the command and its children.
"""

import ctypes
import os
import struct
import subprocess
import sys

CLONE_NEWNS = 0x20000
PR_SET_SECCOMP, SECCOMP_FILTER = 22, 2
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL_WITH_524 = 0x7FFF0000, 0x00050000 | 524
FCNTL, FLOCK = 72, 73
LOCK_COMMANDS = (6, 7, 37, 38)  # F_SETLK, F_SETLKW, F_OFD_SETLK and F_OFD_SETLKW

libc = ctypes.CDLL(None, use_errno=True)


def make_read_only(folders):
    assert libc.unshare(CLONE_NEWNS) == 0, os.strerror(ctypes.get_errno())
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    for folder in folders:
        subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], check=True)


def fail_locks():
    """Install a seccomp filter under which flock and fcntl's locks fail."""
    n_commands = len(LOCK_COMMANDS)
    program = [
        (LOAD, 0, 0, 0),  # Load the system call's number.
        (JUMP_IF_EQUAL, n_commands + 3, 0, FLOCK),
        (JUMP_IF_EQUAL, 0, n_commands + 1, FCNTL),
        (LOAD, 0, 0, 24),  # Load its second argument.
        *((JUMP_IF_EQUAL, n_commands - n, 0, command) for n, command in enumerate(LOCK_COMMANDS)),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, FAIL_WITH_524),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    assert libc.prctl(PR_SET_SECCOMP, SECCOMP_FILTER, header) == 0, os.strerror(ctypes.get_errno())


if __name__ == "__main__":
    split = sys.argv.index("--")
    make_read_only(sys.argv[1:split])
    fail_locks()
    os.execvp(sys.argv[split + 1], sys.argv[split + 1 :])
