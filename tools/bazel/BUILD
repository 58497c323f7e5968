# Starlark rules for the workspace; see docs/building.md.
