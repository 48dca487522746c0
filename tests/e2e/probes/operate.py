"""Does each file operation that it reads as JSON, says how it went, and undoes it.

Each operation lies between two marks, which show in the record as reads of /mark/start and /mark/end.
"""

import errno
import json
import os
import stat
import sys


def operate(verb, paths):
    """Returns the inode that the operation reached, if it names one."""
    (folder, path), (to_folder, to) = paths[0], paths[-1]
    flags = {"read": os.O_RDONLY, "write": os.O_WRONLY, "create": os.O_WRONLY | os.O_CREAT}
    if verb in flags:
        opened = os.open(path, flags[verb], dir_fd=folder)
        made.append(opened)
        return os.fstat(opened).st_ino
    if verb in ("stat", "lstat"):
        return os.stat(path, dir_fd=folder, follow_symlinks=verb == "stat").st_ino
    if verb == "link":
        return os.link(path, to, src_dir_fd=folder, dst_dir_fd=to_folder, follow_symlinks=False)
    if verb == "rename":
        return os.rename(path, to, src_dir_fd=folder, dst_dir_fd=to_folder)
    return getattr(os, verb)(path, dir_fd=folder)


def state(path):
    """What is at a path: a link's target, "folder", "file" or nothing."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return None
    return [os.readlink(path)] if stat.S_ISLNK(mode) else "folder" if stat.S_ISDIR(mode) else "file"


def restore(path, old):
    now = state(path)
    if now == old:
        return
    if now:
        (os.rmdir if now == "folder" else os.unlink)(path)
    if old == "folder":
        os.mkdir(path)
    elif old == "file":
        open(path, "x").close()
    elif old:
        os.symlink(old[0], path)


for operation in json.load(sys.stdin):
    verb, made, paths, real = operation["verb"], [], [], []
    for base, path, by_descriptor in operation["paths"]:
        if by_descriptor:
            made.append(os.open(base, os.O_PATH))
        else:
            os.chdir(base)
        paths.append((made[-1] if by_descriptor else None, path))
        above, name = os.path.split(os.path.join(base, path))
        real.append(os.path.join(os.path.realpath(above), name))
    if verb == "create":
        real = [os.path.realpath(real[0])]
    before = [state(path) for path in real]

    os.access("/mark/start", os.F_OK)
    try:
        result = {"inode": operate(verb, paths)}
    except OSError as error:
        result = {"error": errno.errorcode[error.errno]}
    os.access("/mark/end", os.F_OK)
    print(json.dumps(result))

    for descriptor in made:
        os.close(descriptor)
    if "error" not in result:
        if verb == "rename":
            os.rename(real[1], real[0])
        for path, old in zip(real, before, strict=True):
            restore(path, old)
