"""Checks messages against MCP's JSON Schemas: `validate_messages.py SCHEMA_DIR FILE`.

FILE holds a list of [revision, name of a definition, value].
"""

import json
import sys
from pathlib import Path

from jsonschema.validators import validator_for  # type: ignore[import-untyped]

failures = 0
for revision, name, value in json.loads(Path(sys.argv[2]).read_text()):
    schema = json.loads(Path(sys.argv[1], f"{revision}.json").read_text())
    schema["$ref"] = f"#/{'$defs' if '$defs' in schema else 'definitions'}/{name}"
    for error in validator_for(schema)(schema).iter_errors(value):
        print(f"{revision} {name}: {error.message[:300]}\n  in {json.dumps(value)[:600]}")
        failures += 1
sys.exit(1 if failures else 0)
