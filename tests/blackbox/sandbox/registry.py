"""Serves probe.py as the package `probe` 1.0.0, to npm and to uv, and prints its address."""

import io
import json
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROBE = Path(__file__).with_name("probe.py").read_text()
WHEEL = "probe-1.0.0-py3-none-any.whl"
LAUNCHER = """#!/usr/bin/env node
require("node:child_process").spawn("python3", [`${__dirname}/probe.py`], { stdio: "inherit" });
"""
MANIFEST = {"name": "probe", "version": "1.0.0", "bin": {"probe": "launch.js"}}


def tarball() -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for name, text in {
            "package.json": json.dumps(MANIFEST),
            "launch.js": LAUNCHER,
            "probe.py": PROBE,
        }.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return out.getvalue()


def wheel() -> bytes:
    out = io.BytesIO()
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: probe\nVersion: 1.0.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nprobe = probe:main\n",
        "RECORD": "probe.py,,\n",
    }
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("probe.py", PROBE)
        for name, text in about.items():
            archive.writestr(f"probe-1.0.0.dist-info/{name}", text)
    return out.getvalue()


class Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        kind, body = PAGES.get(self.path, ("text/plain", b""))
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


server = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
origin = f"http://127.0.0.1:{server.server_port}"
versions = {"1.0.0": {**MANIFEST, "dist": {"tarball": f"{origin}/probe.tgz"}}}
PAGES = {
    "/probe": ("application/json", json.dumps({"name": "probe", "versions": versions}).encode()),
    "/probe.tgz": ("application/octet-stream", tarball()),
    "/simple/probe/": ("text/html", f'<a href="/{WHEEL}">{WHEEL}</a>'.encode()),
    f"/{WHEEL}": ("application/octet-stream", wheel()),
}
print(origin, flush=True)
server.serve_forever()
