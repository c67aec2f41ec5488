"""Turns the library's numbered sites back into lines of Python."""

import linecache
import re
from collections.abc import Sequence

from cubepy.errors import ExecutionError
from cubepy.ir.values import Site

_SITE = re.compile("\x1f([0-9]+)\x1f")


def execution_error(kernel: str, fault: str, sites: Sequence[Site | None]) -> ExecutionError:
    """The error for a fault: its text, then the source of each line that it names."""
    message = _SITE.sub(lambda mark: str(sites[int(mark[1])] or "an unknown line"), fault)
    named = dict.fromkeys(sites[int(number)] for number in _SITE.findall(fault))
    excerpts = [_excerpt(site) for site in named if site]
    return ExecutionError("\n\n".join([f"in the kernel {kernel}, {message}", *excerpts]))


def _excerpt(site: Site) -> str:
    lines = [f"{site}: {linecache.getline(site.file, site.line).strip()}"]
    caller = site.caller
    while caller:
        lines.append(f"    called from {caller}")
        caller = caller.caller
    return "\n".join(lines)
