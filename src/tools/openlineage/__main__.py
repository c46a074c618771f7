"""Check events against OpenLineage's published JSON Schemas.

    PYTHONPATH=src/tools python3 -m openlineage FOLDER

FOLDER is the "spec" folder of a checkout of OpenLineage. Nothing is fetched.
"""

import json
import sys
from pathlib import Path
from typing import Any

import jsonschema

from harness import Installation, Server

from . import events


def validate(instance: Any, address: str, schemas: dict[str, Any]) -> None:
    document = address.partition("#")[0]
    if document not in schemas:
        sys.exit(f"the folder has no schema with the id {document}")
    resolver = jsonschema.RefResolver("", {}, store=schemas)
    jsonschema.Draft202012Validator(
        {"$ref": address}, resolver=resolver,
        format_checker=jsonschema.FormatChecker()).validate(instance)


def main(folder: Path) -> None:
    schemas = {}
    for path in [folder / "OpenLineage.json", *folder.glob("facets/*.json")]:
        schema = json.loads(path.read_text(encoding="utf-8"))
        schemas[schema["$id"]] = schema

    with Installation() as installation, Server(installation) as server:
        server.sql("CREATE EXTENSION schemaevo")
        found = events(server)

    standard = 0
    for event in found:
        validate(event, event["schemaURL"], schemas)
        # The whole document also demands that it is no other kind of event.
        validate(event, event["schemaURL"].partition("#")[0], schemas)
        for name, facet in event["dataset"]["facets"].items():
            if name != "schemaevo_change":
                validate(facet, facet["_schemaURL"], schemas)
                standard += 1
    if standard == 0:
        sys.exit("there was nothing to check")
    print(f"{len(found)} events and {standard} standard facets are valid")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
