"""Fill the disk cache with every kernel that a model can need. No GPU is needed."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import cubepy
from cubepy import InvalidConfigError, i32, i64
from cubepy_matmul.cli.calls import EXPERTS, add_types, experts_call, linear_call
from cubepy_matmul.cli.values import add_quiet, add_target, count, sizes
from cubepy_matmul.precompiling import precompile


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tokens",
        type=_token_range,
        required=True,
        metavar="[FIRST:]LAST",
        help="the token counts, both ends included (default FIRST: 1)",
    )
    parser.add_argument(
        "--linear",
        type=sizes("N,K"),
        action="append",
        default=[],
        metavar="N,K",
        help="the weights of a linear layer; repeat it for each shape",
    )
    parser.add_argument(
        "--experts",
        type=sizes(EXPERTS),
        action="append",
        default=[],
        metavar=EXPERTS,
        help="an expert layer: experts, hidden size, width, top-k; repeat it for each shape",
    )
    add_types(parser)
    add_target(parser)
    parser.add_argument("--jobs", type=count, help="how many cores to use (default: all)")
    add_quiet(parser)


def run(options: Namespace) -> int:
    if not options.linear and not options.experts:
        raise InvalidConfigError(f"name at least one layer: --linear N,K or --experts {EXPERTS}")

    def model(tokens: int) -> Iterator[partial[Any]]:
        for shape in options.linear:
            yield linear_call(tokens, shape, options.dtype, options.fp8)
        for layer in options.experts:
            for id_dtype in (i32, i64):
                yield experts_call(tokens, layer, options.dtype, options.fp8, id_dtype)

    before = len(cubepy.cache_entries())
    kernels = precompile(
        model,
        options.tokens,
        target=options.target,
        sm_count=options.sm_count,
        jobs=options.jobs,
        progress=not options.quiet,
    )
    gained = len(cubepy.cache_entries()) - before
    print(
        f"{kernels} kernels serve {options.tokens[0]} to {options.tokens[-1]} tokens; "
        f"{gained} entries are new in {cubepy.cache_directory()}"
    )
    return 0


def _token_range(text: str) -> range:
    start, colon, end = text.rpartition(":")
    first, last = count(start) if colon else 1, count(end)
    if first > last:
        raise ArgumentTypeError(f"{text!r} is empty; use {last}:{first}")
    return range(first, last + 1)
