"""Run the extension under AddressSanitizer and UBSan, in a stock server."""

import os
import subprocess
from pathlib import Path

from .versions import build_path, setting

FLAGS = ("-fsanitize=address,undefined -fno-sanitize-recover=all "
         "-fno-omit-frame-pointer -O1 -g -DUSE_ASSERT_CHECKING")


def env(pg_config: str, folder: Path) -> dict[str, str]:
    """The runtime must be in the server before it loads the extension."""
    def compiler(*arguments: str) -> str:
        return subprocess.check_output(
            [setting(pg_config, "cc").split()[0], *arguments], text=True,
            env={**os.environ, "PATH": build_path(pg_config)}).strip()

    # Left alone, the runtime starts at the first malloc. One of the server's
    # libraries makes that under gettext's lock, and the server deadlocks. An
    # empty instrumented library, initialised first, starts it in time.
    starter = folder / "start-sanitizer.so"
    compiler("-shared", "-fsanitize=address", "-Wl,-z,initfirst", "-xc",
             os.devnull, "-o", str(starter))
    return {
        "LD_PRELOAD": f"{compiler('-print-file-name=libasan.so')} {starter}",
        # The server frees nothing at exit, and measures its own stack.
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:"
                        "abort_on_error=1",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
    }
