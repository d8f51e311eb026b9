"""Print, as constraints for pip, the lowest version of each dependency that textir declares."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    name, floor = requirement.split(">=", 1)
    print(f"{name}=={floor}")
