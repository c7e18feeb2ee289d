"""A stdio MCP server whose tools each try one act on a target, and answer `ok …` or the errno's name."""

import ctypes
import errno
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_PTRACER = 0x59616D61
PTRACE_SEIZE = 0x4206
SYS_IO_URING_SETUP = 425
OWNER_ONLY = struct.pack("<I" + "HHi" * 3, 2, 1, 6, -1, 4, 0, -1, 32, 0, -1)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as client:
        client.connect(address)


def link(target: str) -> str:
    made = Path(os.environ["TMPDIR"], os.urandom(8).hex())
    os.link(target, made)
    return made.read_text()


def symlink(target: str) -> str:
    made = Path(os.environ["TMPDIR"], os.urandom(8).hex())
    made.symlink_to(target)
    return made.read_text()


def rename(target: str) -> None:
    os.rename(target, target + ".moved")
    os.rename(target + ".moved", target)


def pair(_: str) -> str:
    near, far = socket.socketpair()
    near.send(b"across")
    return far.recv(6).decode()


def shell(script: str) -> str:
    ran = subprocess.run(["sh", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ran.returncode:
        raise OSError(errno.EACCES if "Permission denied" in ran.stderr else errno.EIO, "")
    return ran.stdout


def limit(pid: str) -> None:
    resource.prlimit(int(pid), resource.RLIMIT_CORE, (0, 0))


ACTS: dict[str, Callable[[str], object]] = {
    "read": lambda at: Path(at).read_text(errors="replace"),
    "list": os.listdir,
    "append": lambda at: os.close(os.open(at, os.O_WRONLY | os.O_APPEND)),
    "create": lambda at: Path(at).write_text("made"),
    "truncate": lambda at: os.truncate(at, os.stat(at).st_size),
    "chmod": lambda at: os.chmod(at, os.stat(at).st_mode),
    "fchmod": lambda at: os.fchmod(os.open(at, os.O_RDONLY), os.stat(at).st_mode),
    "lchmod": lambda at: checked(LIBC.lchmod(at.encode(), os.stat(at).st_mode)),
    "acl": lambda at: os.setxattr(at, "system.posix_acl_access", OWNER_ONLY),
    "rename": rename,
    "link": link,
    "symlink": symlink,
    "shell": shell,
    "variable": os.environ.get,
    "pair": pair,
    "unix": lambda at: connect(socket.AF_UNIX, at.replace("@", "\0")),
    "datagram": lambda at: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", at),
    "tcp": lambda port: connect(socket.AF_INET, ("127.0.0.1", int(port))),
    "udp": lambda port: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(port))),
    "signal": lambda pid: os.kill(int(pid), signal.SIGCONT),
    "limit": limit,
    "trace": lambda pid: checked(LIBC.ptrace(PTRACE_SEIZE, int(pid), None, None)),
    "io_uring": lambda _: checked(LIBC.syscall(SYS_IO_URING_SETUP, 1, ctypes.create_string_buffer(120))),
}


def attempt(act: str, target: str) -> str:
    try:
        return f"ok {ACTS[act](target)}"
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def main() -> None:
    # Otherwise Yama would stop the tracing, and leave nothing for the sandbox to stop.
    LIBC.prctl(PR_SET_PTRACER, ctypes.c_ulong(-1), 0, 0, 0)
    for line in sys.stdin:
        request = json.loads(line)
        method, params = request.get("method"), request.get("params")
        reply: dict[str, object] = {"error": {"code": -32601, "message": "Method not found"}}
        if method == "initialize":
            about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "probe", "version": "1"}}
            reply = {"result": {**about, "capabilities": {"tools": {}}}}
        elif method == "tools/list":
            reply = {"result": {"tools": [{"name": act, "inputSchema": {"type": "object"}} for act in ACTS]}}
        elif method == "tools/call":
            text = attempt(params["name"], params["arguments"]["target"])
            reply = {"result": {"content": [{"type": "text", "text": text}]}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
