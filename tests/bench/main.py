"""The benchmark. Run it with tests/bench/run."""

import os
import platform
import re
import sys
from pathlib import Path

import client_measures
import gateway_measures
import overload
import real_servers
import search_measures
import team_measures

MEASURES = {
    "peers": gateway_measures.peers,
    "disturbed": gateway_measures.beside_large_results,
    "stdio": client_measures.through_stdio,
    "listing": client_measures.beside_listings,
    "memory": gateway_measures.memory,
    "overload": overload.peaks,
    "scale": gateway_measures.scale,
    "team": team_measures.growth,
    "search": search_measures.by_meaning,
    "servers": real_servers.sharing,
}

if unknown := [name for name in sys.argv[1:] if name not in MEASURES]:
    sys.exit(f"no measure is named {unknown[0]}. Choose from: {', '.join(MEASURES)}")
models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
print(f"{os.cpu_count()} cores of {models[0]}, Linux {platform.release().split('-')[0]}.")
for name in sys.argv[1:] or MEASURES:
    MEASURES[name]()
