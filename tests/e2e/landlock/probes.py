"""probes.py GROUP ARGUMENT...: tries each thing in a group, and prints "NAME ok" or "NAME ERRNO" for it."""

import ctypes
import errno
import fcntl
import os
import resource
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable

Probes = dict[str, Callable[[], object]]
libc = ctypes.CDLL(None, use_errno=True)
LOCAL = "127.0.0.1"


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def tcp(port: str) -> Probes:
    to = (LOCAL, int(port))

    def bound_first() -> None:
        client = socket.socket()
        client.bind((LOCAL, 0))
        client.connect(to)

    return {
        "connect": lambda: socket.create_connection(to),
        "wildcard": lambda: socket.socket().connect(("0.0.0.0", to[1])),
        "mapped": lambda: socket.socket(socket.AF_INET6).connect(("::ffff:127.0.0.1", to[1])),
        "bound_first": bound_first,
        "fast_open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, to),
    }


def race(port: str) -> Probes:
    """Changes the address while the call waits, between one that is left to the kernel and a TCP port."""
    inet = struct.pack("=H", socket.AF_INET) + struct.pack("!H", int(port)) + socket.inet_aton(LOCAL) + bytes(8)
    address, done = ctypes.create_string_buffer(inet, 16), threading.Event()

    def flip() -> None:
        while not done.is_set():
            ctypes.memmove(address, struct.pack("=H14x", socket.AF_UNIX), 16)
            ctypes.memmove(address, inet, 16)

    def attempt() -> None:
        threading.Thread(target=flip, daemon=True).start()
        for _ in range(400):
            # On a busy machine the other thread could otherwise stand still through all the tries.
            time.sleep(1e-3)
            with socket.socket() as client:
                if libc.connect(client.fileno(), address, 16) == 0:
                    return done.set()
        done.set()
        raise OSError(errno.EACCES, "")

    sys.setswitchinterval(1e-4)
    return {"race": attempt}


def kinds() -> Probes:
    return {
        "udp": lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM),
        "udp6": lambda: socket.socket(socket.AF_INET6, socket.SOCK_DGRAM),
        "netlink": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW),
    }


def rare_kinds() -> Probes:
    return {
        "mptcp": lambda: socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262),
        "sctp": lambda: socket.socket(socket.AF_INET, socket.SOCK_STREAM, 132),
        "seqpacket": lambda: socket.socket(socket.AF_INET, socket.SOCK_SEQPACKET),
        "raw": lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 1),
        "packet": lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW),
        "vsock": lambda: socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM),
    }


def beyond_loopback() -> Probes:
    def untied(server: socket.socket) -> None:
        if server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
            raise OSError(errno.EXDEV, "")

    def without_bind() -> None:
        server = socket.socket()
        server.listen()
        untied(server)

    def other_address() -> None:
        server = socket.socket()
        server.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
        server.bind(("192.0.2.1", 0))

    return {
        "wildcard": lambda: untied(socket.create_server(("", 0))),
        "without_bind": without_bind,
        "untie": lambda: socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b""),
        "other_address": other_address,
    }


def own_servers() -> Probes:
    def talk(server: socket.socket, host: str) -> None:
        server.listen()
        client = socket.socket(server.family)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.connect((host, server.getsockname()[1]))
        assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        client.close()
        assert server.accept()[0].recv(1) == b""

    def port_again() -> None:
        with socket.socket() as first:
            first.bind((LOCAL, 0))
            address = first.getsockname()
        socket.socket().bind(address)

    return {
        "loopback": lambda: talk(socket.create_server((LOCAL, 0)), LOCAL),
        "wildcard": lambda: talk(socket.create_server(("", 0)), LOCAL),
        "six": lambda: talk(socket.create_server(("::1", 0), family=socket.AF_INET6), "::1"),
        "without_bind": lambda: talk(socket.socket(), LOCAL),
        "port_again": port_again,
    }


def unasked_server() -> Probes:
    """Listens on a socket that the supervisor has forgotten, and so leaves to the kernel."""
    server = socket.socket()
    for _ in range(600):
        socket.socket().close()
    return {"forgotten": server.listen}


def options() -> Probes:
    def option(family: int, level: int, name: int) -> Callable[[], object]:
        return lambda: socket.socket(family).setsockopt(level, name, 0)

    return {
        "fast_open_connect": option(socket.AF_INET, socket.IPPROTO_TCP, 30),
        "local_port_range": option(socket.AF_INET, socket.IPPROTO_IP, 51),
        "min_ttl": option(socket.AF_INET, socket.IPPROTO_IP, 21),
        "min_hops": option(socket.AF_INET6, socket.IPPROTO_IPV6, 73),
    }


def full_queue(host: str, then: str) -> Probes:
    """Connects to a server of its own whose queue is full, so that the kernel tries again in a second."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, 0), family=family, backlog=0, reuse_port=True)
    to = server.getsockname()[:2]
    first, client = socket.create_connection(to), socket.socket(family)
    client.setblocking(False)
    assert client.connect_ex(to) == errno.EINPROGRESS
    print(to[1], "waits", flush=True)

    def finish() -> None:
        if then == "accept":
            server.accept()
        else:
            input()
            server.close()
        select.select([], [client], [])
        client.send(b"x")
        first.close()

    return {"connected": finish}


def share_port(port: str) -> Probes:
    return {"share": lambda: socket.create_server((LOCAL, int(port)), reuse_port=True)}


def unix(stream: str, datagram: str, abstract: str) -> Probes:
    return {
        "named": lambda: socket.socket(socket.AF_UNIX).connect(stream),
        "abstract": lambda: socket.socket(socket.AF_UNIX).connect("\0" + abstract),
        "datagram": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", datagram),
        "from_a_pair": lambda: socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", datagram),
    }


def ipc() -> Probes:
    def queue() -> None:
        name = b"/stockade-test-%d" % os.getpid()
        checked(libc.mq_open(name, os.O_CREAT | os.O_RDWR, 0o600, None))
        libc.mq_unlink(name)

    return {
        "shm": lambda: libc.shmctl(checked(libc.shmget(0, 4096, 0o600)), 0, None),
        "sem": lambda: libc.semctl(checked(libc.semget(0, 1, 0o600)), 0, 0),
        "msg": lambda: libc.msgctl(checked(libc.msgget(0, 0o600)), 0, None),
        "queue": queue,
    }


def aim(target: str) -> Probes:
    pid = int(target) if target != "child" else os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "100")
    return {
        "signal": lambda: os.kill(pid, 0),
        "priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        "limit": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
        "cores": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
        "scheduler": lambda: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
        "io_priority": lambda: checked(libc.syscall(251 if os.uname().machine == "x86_64" else 30, 1, pid, 3 << 13)),
    }


def peek(pid: str) -> Probes:
    """Both by its path, which the supervisor hears of, and from an open folder, which only Landlock checks."""
    root, probes = os.open("/usr", os.O_PATH), Probes()
    for name in ("cmdline", "environ", "mem", "status", "net/tcp", f"task/{pid}/cmdline"):
        path = f"/proc/{pid}/{name}"
        probes[name] = lambda path=path: os.open(path, os.O_RDONLY)  # type: ignore[misc]
        probes["at:" + name] = lambda path=path: os.open(path, os.O_RDONLY, dir_fd=root)  # type: ignore[misc]
    return probes


def change(path: str) -> Probes:
    def through(work: Callable[[int], object]) -> Callable[[], object]:
        return lambda: work(os.open(path, os.O_RDONLY))

    os.symlink(path, link := f"link-{os.getpid()}")
    return {
        "chmod": lambda: os.chmod(path, 0o640),
        "by_link": lambda: os.chmod(link, 0o640),
        "by_handle": lambda: os.chmod(f"/proc/self/fd/{os.open(path, os.O_PATH)}", 0o640),
        "fchmod": through(lambda fd: os.fchmod(fd, 0o640)),
        "chown": lambda: os.chown(path, -1, os.getgid()),
        "fchown": through(lambda fd: os.fchown(fd, -1, os.getgid())),
        "truncate": lambda: os.truncate(path, 1),
        "futimens": through(os.utime),
        "times": lambda: os.utime(path, ns=(1, 2_000_000_003)),
        "setxattr": lambda: os.setxattr(path, "user.a", b"b"),
        "fsetxattr": through(lambda fd: os.setxattr(fd, "user.b", b"c")),
        "removexattr": lambda: os.removexattr(path, "user.a"),
    }


def flags(path: str) -> Probes:
    file = os.open(path, os.O_RDONLY)
    return {"flags": lambda: fcntl.ioctl(file, 0x40086602, fcntl.ioctl(file, 0x80086601, bytes(8)))}


def no_access(path: str) -> Probes:
    """Opens for neither reading nor writing."""
    name, how, at = os.fsencode(path), struct.pack("QQQ", 3, 0, 0), os.open("/usr", os.O_PATH)
    probes: Probes = {
        "openat": lambda: os.open(path, 3, dir_fd=at),
        "openat2": lambda: checked(libc.syscall(437, at, name, how, ctypes.c_size_t(len(how)))),
    }
    if os.uname().machine == "x86_64":
        probes["open"] = lambda: checked(libc.syscall(2, name, 3))
    return probes


def subvolumes() -> Probes:
    folder = os.open("/usr", os.O_RDONLY)
    calls = (0x01, 0x0E, 0x0F, 0x17, 0x18, 0x3F)
    # With no argument, no file system could act on these.
    return {str(n): lambda n=n: checked(libc.ioctl(folder, 0x50009400 | n, None)) for n in calls}  # type: ignore[misc]


def nameless() -> Probes:
    return {"chmod": lambda: os.chmod("", 0o700), "chown": lambda: os.chown("", -1, -1), "times": lambda: os.utime("")}


def groups() -> Probes:
    return {"own": lambda: os.setpgid(0, os.getpgrp()), "init": lambda: os.setpgid(0, os.getppid())}


def outlive(path: str) -> Probes:
    """Waits in a child until no supervisor answers, and then tries to be its own."""
    report = os.open(path, os.O_WRONLY | os.O_CREAT)
    allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
    program = struct.pack("HP", 1, ctypes.addressof(allow))
    if os.fork():
        print(os.getppid(), "ready", flush=True)
        os.wait()
    os.setsid()
    for _ in range(6000):
        if libc.listen(-1, 0) < 0 and ctypes.get_errno() == errno.ENOSYS:
            break
        time.sleep(0.02)
    listener = libc.syscall(317 if os.uname().machine == "x86_64" else 277, 1, 8, program)
    os.write(report, b"ok\n" if listener >= 0 else errno.errorcode[ctypes.get_errno()].encode() + b"\n")
    os._exit(0)


def read(*paths: str) -> Probes:
    root = os.open("/usr", os.O_PATH)
    return {path: lambda path=path: os.open(path, os.O_RDONLY, dir_fd=root) for path in paths}  # type: ignore[misc]


for name, probe in globals()[sys.argv[1]](*sys.argv[2:]).items():
    try:
        probe()
        print(name, "ok")
    except OSError as error:
        print(name, errno.errorcode[error.errno or 0])
sys.stdout.flush()
os._exit(0)
