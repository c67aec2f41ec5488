"""Say which algorithm a call would use, and why the others are not chosen. Nothing is run."""

from argparse import ArgumentParser, Namespace

from cubepy_matmul.cli.calls import add_call, described_call
from cubepy_matmul.cli.values import add_target
from cubepy_matmul.planning import plan


def add_arguments(parser: ArgumentParser) -> None:
    add_call(parser)
    add_target(parser)
    parser.add_argument("--strategy", help="a key of STRATEGIES (default: auto)")


def run(options: Namespace) -> int:
    call = described_call(options)
    planned = plan(
        call.func,
        *call.args,
        **call.keywords,
        strategy=options.strategy,
        target=options.target,
        sm_count=options.sm_count,
    )
    print(planned.explain())
    return 0
