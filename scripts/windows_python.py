"""Set up Windows' own CPython under Wine, with the base dependencies, for the smoke test.

It needs `wine`, `x86_64-w64-mingw32-ld` and `micromamba` on PATH, and fills `.tools/windows`.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = Path(os.environ.get("WINDOWS_FOLDER", ROOT / ".tools/windows"))
PYTHON = FOLDER / "python/python.exe"
WINE_ENVIRONMENT = {
    "WINEPREFIX": str(FOLDER / "wine"),
    "WINEDEBUG": "-all",
    # No offer to install Mono or Gecko, and Microsoft's C runtime, which has all that NumPy calls.
    "WINEDLLOVERRIDES": "mscoree=;mshtml=;ucrtbase=n,b",
}
# pip reads markers such as sys_platform on this machine, whatever --platform says.
_ONLY_ON_WINDOWS = ("colorama", "pywin32-ctypes", "tzdata")


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, env=os.environ | WINE_ENVIRONMENT)


def _add_process_prng() -> None:
    """Give Wine 8 the random source that extensions in Rust import, as an alias of an older one."""
    exports = FOLDER / "bcryptprimitives.def"
    exports.write_text("EXPORTS\n  ProcessPrng = advapi32.SystemFunction036\n")
    library = PYTHON.with_name("bcryptprimitives.dll")
    _run("x86_64-w64-mingw32-ld", "--dll", "--entry=0", "--output", library, exports)


def main() -> None:
    if not PYTHON.exists():
        _run(
            *("micromamba", "create", "--yes", "--quiet", "--prefix", PYTHON.parent),
            *("--platform", "win-64", "--override-channels", "--channel", "conda-forge"),
            "python=3.11",
        )
    _add_process_prng()
    _run("wineboot", "--init")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    _run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"),
        *("--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"),
        *("--target", PYTHON.parent / "Lib/site-packages", "-c", ROOT / "constraints.txt"),
        *project["dependencies"],
        *_ONLY_ON_WINDOWS,
    )


if __name__ == "__main__":
    main()
