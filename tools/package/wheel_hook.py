"""Fills the wheel with the package that tools/dev builds."""

import os
import subprocess
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StagePackage(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("Kiln has no editable install; use `tools/dev python` instead")
        self._folder = tempfile.TemporaryDirectory()
        # pip hides the installed packages through these, and tools/dev may need pip itself.
        hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
        environment = {name: value for name, value in os.environ.items() if name not in hiding}
        command = ["bash", "tools/dev", "stage_for_pip", self._folder.name]
        subprocess.run(command, cwd=self.root, env=environment, check=True)

        platform = sysconfig.get_platform().replace("-", "_")
        build_data["tag"] = f"cp310-abi3-{platform}"
        build_data["pure_python"] = False
        build_data["force_include"][f"{self._folder.name}/kiln"] = "kiln"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
