"""Creates an environment of conda-forge packages on a machine that has no conda tool.

Usage: conda_create.py PREFIX SPEC...
"""

import asyncio
import sys

import rattler


async def create(prefix: str, *specs: str) -> None:
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(*sys.argv[1:]))
