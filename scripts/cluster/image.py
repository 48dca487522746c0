"""Writes the test image, from busybox and this machine's Python, git and curl: image.py BUSYBOX OUTPUT."""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from pathlib import Path

PROGRAMS = ["/usr/bin/env", "/usr/bin/python3", "/usr/bin/git", "/usr/bin/curl"]
UNUSED = {"test", "config", "ensurepip", "lib2to3", "pydoc_data", "distutils"}


def add(archive: tarfile.TarFile, name: str, data: bytes = b"", link: str = "", folder: bool = False) -> None:
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.size, entry.mode, entry.linkname = len(data), 0o755, link
    entry.type = tarfile.DIRTYPE if folder else tarfile.SYMTYPE if link else tarfile.REGTYPE
    archive.addfile(entry, io.BytesIO(data))


def files() -> Iterator[Path]:
    top = Path(sysconfig.get_path("stdlib"))
    library = [path for path in top.rglob("*") if path.relative_to(top).parts[0].split("-")[0] not in UNUSED]
    native = [*PROGRAMS, *(str(path) for path in library if path.suffix == ".so")]
    needs = subprocess.run(["ldd", *native], capture_output=True, text=True, check=True).stdout
    yield from map(Path, [*PROGRAMS, *re.findall(r"(/\S+) \(0x", needs)])
    yield from (path for path in library if path.is_file())


def layer(busybox: str) -> bytes:
    data = io.BytesIO()
    paths = set(files())
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    with tarfile.open(fileobj=data, mode="w") as archive:
        folders = {folder for path in paths for folder in path.parents} | {Path("/bin"), Path("/etc")}
        for folder in sorted(folders - {Path("/")}):
            add(archive, str(folder), folder=True)
        add(archive, "bin/busybox", Path(busybox).read_bytes())
        for applet in set(applets) - {"busybox"}:
            add(archive, f"bin/{applet}", link="busybox")
        for path in sorted(paths):
            # Compiled modules count only while their sources keep their times.
            entry = tarfile.TarInfo(str(path).lstrip("/"))
            entry.size, entry.mode, entry.mtime = path.stat().st_size, 0o755, int(path.stat().st_mtime)
            archive.addfile(entry, io.BytesIO(path.read_bytes()))
    return data.getvalue()


def main() -> None:
    content = layer(sys.argv[1])
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        # It is also each pod's pause container.
        "config": {"Env": ["PATH=/usr/bin:/bin", "FROM_THE_IMAGE=yes"], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(content).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["localhost/agent:1"], "Layers": ["layer.tar"]}]
    with tarfile.open(f"{sys.argv[2]}.new", "w") as archive:
        add(archive, "layer.tar", content)
        add(archive, "config.json", json.dumps(config).encode())
        add(archive, "manifest.json", json.dumps(manifest).encode())
    os.rename(f"{sys.argv[2]}.new", sys.argv[2])


if __name__ == "__main__":
    main()
