"""Seeded file operations in the current folder: `fill SEED`, `change SEED` or `show`.

Each operation's outcome is printed, and then the whole tree, so two runs can be compared line by line.
"""

import ctypes
import errno
import os
import random
import shutil
import stat
import sys

NAMES = ["a", "b", "c", "d", "e f", "é", ".wh.a"]
AT_FDCWD, RENAME_EXCHANGE = -100, 2
libc = ctypes.CDLL(None, use_errno=True)


def walk(folder="."):
    for name in sorted(os.listdir(folder)):
        path = f"{folder}/{name}"
        if name != "untouched":
            yield path
            if stat.S_ISDIR(os.lstat(path).st_mode):
                yield from walk(path)


def write(path, mode, data):
    with open(path, mode) as file:
        file.write(data)


def exchange(one, other):
    if libc.renameat2(AT_FDCWD, os.fsencode(one), AT_FDCWD, os.fsencode(other), RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), "exchange")


def operate(rng, only_make):
    paths = list(walk())
    folders = [path for path in paths if stat.S_ISDIR(os.lstat(path).st_mode)]
    files = [path for path in paths if stat.S_ISREG(os.lstat(path).st_mode)]
    new = f"{rng.choice(['.', *folders])}/{rng.choice(NAMES)}"
    some, other, folder, file = (rng.choice(among or [new]) for among in (paths, paths, folders, files))
    data = rng.choice([b"", b"line\n" * rng.randrange(9), rng.randbytes(rng.randrange(9000))])
    making = [
        (os.mkdir, new),
        (os.mkdir, new),
        (write, new, "wb", data),
        (write, new, "wb", data),
        (os.symlink, rng.choice(NAMES), new),
        (os.chmod, file, rng.choice([0o600, 0o644, 0o755])),
        (os.chmod, folder, rng.choice([0o700, 0o750, 0o755])),
    ]
    changing = [
        (write, file, "ab", data),
        (write, file, "r+b", data),
        (os.truncate, file, rng.randrange(99)),
        (os.utime, some),
        (os.link, file, new),
        (os.unlink, some),
        (os.rmdir, folder),
        (shutil.rmtree, folder),
        (os.rename, some, new),
        (os.rename, some, other),
        (os.rename, folder, new),
        (os.rename, folder, new),
        (exchange, some, other),
    ]
    call, *operands = rng.choice(making if only_make else making + changing)
    try:
        call(*operands)
        outcome = "done"
    except OSError as error:
        # A rename between two names of one file does nothing, and an overlay may then say ESTALE.
        outcome = "done" if error.errno == errno.ESTALE else errno.errorcode.get(error.errno)
    print(call.__name__, [operand for operand in operands if isinstance(operand, str)], outcome)


def show():
    print("tree")
    for path in walk():
        mode = os.lstat(path).st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else ""
        if stat.S_ISREG(mode):
            with open(path, "rb") as file:
                content = hash(tuple(file.read()))
        print(path, stat.filemode(mode), content)


if sys.argv[1] != "show":
    rng = random.Random(" ".join(sys.argv[1:]))
    for _ in range(50):
        operate(rng, sys.argv[1] == "fill")
show()
