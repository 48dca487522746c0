"""Runs a command as root of new namespaces, whose users are unprivileged ones of the machine.

It may write ./data, and ./pid names a process in its network namespace. It ends when this process does.
"""

import ctypes
import os
import signal
import sys
from pathlib import Path

FIRST_UID = 731000
CLONE_NEWUSER = 0x10000000
PR_SET_PDEATHSIG = 1


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.chown("data", FIRST_UID, FIRST_UID)
    unshared, mapped = os.pipe(), os.pipe()
    child = os.fork()
    if child == 0:
        if libc.unshare(CLONE_NEWUSER) != 0:
            sys.exit(f"cannot make a user namespace: {os.strerror(ctypes.get_errno())}")
        os.write(unshared[1], b"x")
        os.read(mapped[0], 1)
        os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        namespaces = ["--mount", "--net", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]
        os.execvpe("unshare", ["unshare", *namespaces, *sys.argv[1:]], {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
    os.close(unshared[1])
    os.read(unshared[0], 1)
    for name in ("uid_map", "gid_map"):
        Path(f"/proc/{child}/{name}").write_text(f"0 {FIRST_UID} 65536")
    Path("pid").write_text(str(child))
    os.write(mapped[1], b"x")
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    main()
