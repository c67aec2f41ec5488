"""Random programs, and the fixed-width integers that CPython runs them on."""

import operator
import random
from functools import partial


class Fixed:
    """An integer that wraps. It shares no code with the tracer."""

    def __init__(self, bits, signed, value):
        value = int(value) % 2**bits
        self.value = value - 2**bits if signed and value >= 2 ** (bits - 1) else value
        self.like = partial(Fixed, bits, signed)

    def __index__(self):
        return self.value

    def __bool__(self):
        return self.value != 0

    def __neg__(self):
        return self.like(-self.value)

    def __invert__(self):
        return self.like(~self.value)

    def __abs__(self):
        return self.like(abs(self.value))


def _add_operators():
    def wrapping(function):
        return lambda self, other: self.like(function(self.value, int(other)))

    def comparing(function):
        return lambda self, other: function(self.value, int(other))

    for name in ("add", "sub", "mul", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"):
        function = getattr(operator, f"__{name}__")
        setattr(Fixed, f"__{name}__", wrapping(function))
        setattr(Fixed, f"__r{name}__", wrapping(lambda a, b, function=function: function(b, a)))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Fixed, f"__{name}__", comparing(getattr(operator, name)))


_add_operators()

#: What every program may use. `T` casts to the program's integer type.
PRELUDE = """
@struct
class Tally:
    total: Field

    @cube
    def add(self, amount):
        if amount & 1:
            self.total = self.total * 3 + amount
        return self.total


class Pair(NamedTuple):
    low: object
    high: object
"""


class Generator:
    """Writes `@cube` functions of `(a, b, c, tally)` that always end, and never divide by zero."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.helpers = []
        self.counters = []
        self.loops = 0

    def function(self, name, depth):
        body = ["d, pair = T(1), Pair(a, T(2))", *self.block(depth, in_loop=False)]
        body.append("return a + b * 3 + c * 5 + d * 7 + pair.low - pair.high")
        return "\n".join(["@cube", f"def {name}(a, b, c, tally):", *indented(body)])

    def block(self, depth, in_loop):
        count = self.random.randint(1, 3)
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        choose = self.random.choice
        kinds = ["assign", "update", "swap", "record"] + ["if", "jump", "loop"] * 2 * bool(depth)
        match choose(kinds):
            case "assign":
                return [f"{choose('abcd')} = {self.number(3)}"]
            case "update":
                return [f"{choose('abcd')} {choose('+-*^')}= {self.number(2)}"]
            case "swap":
                return ["{0}, {1} = {1}, {0}".format(*self.random.sample("abcd", 2))]
            case "record":
                return [f"pair = Pair(pair.high, {self.number(1)})"]
            case "if":
                lines = [f"if {self.test(2)}:", *indented(self.block(depth - 1, in_loop))]
                if self.random.random() < 0.5:
                    lines += ["else:", *indented(self.block(depth - 1, in_loop))]
                return lines
            case "jump":
                jump = choose([f"return {self.number(1)}"] + ["break", "continue"] * 2 * in_loop)
                return [f"if {self.test(1)}:", *indented([*self.statement(0, in_loop), jump])]
        return self.loop(depth, in_loop)

    def loop(self, depth, in_loop):
        self.loops += 1
        counter, bound = f"i{self.loops}", f"int(i32({self.number(1)} & 3))"
        head = self.random.choice(
            [
                [f"for {counter} in unroll({self.random.randint(0, 3)}):"],
                [f"for {counter} in range({bound}):"],
                [f"for {counter} in range(5, {bound}, -2):"],
                [f"for {counter} in range({bound}, 2, {bound} * 2 - 3):"],
                [f"for {counter} in reversed(range({bound})):"],
                [f"{counter} = 0", f"while {counter} < {bound}:", f"    {counter} += 1"],
            ]
        )
        self.counters.append(counter)
        lines = head + indented(self.block(depth - 1, in_loop=True))
        self.counters.pop()
        if self.random.random() < 0.25:
            lines += ["else:", *indented(self.block(depth - 1, in_loop))]
        return lines

    def number(self, depth):
        choose = self.random.choice
        literal = choose([0, 1, 2, 3, 4, 7, 8, 15, 100, 127])
        if depth == 0:
            counters = [f"T({counter})" for counter in self.counters]
            return choose([*"abcd", "pair.low", "tally.total", f"T({literal})", *counters])
        x, y = self.number(depth - 1), self.number(self.random.randrange(depth))
        forms = [
            f"({x} {choose('+-*&|^')} {choose([y, literal])})",
            f"({literal} {choose('+-*&|^')} {x})",
            f"({x} {choose(['//', '%'])} {choose([f'({y} | 1)', literal or 5])})",
            f"({x} {choose(['<<', '>>'])} {choose([f'({y} & 63)', literal])})",
            f"{choose(['-', '~', 'abs'])}({x})",
            f"{choose(['min', 'max'])}({x}, {y})",
            f"({x} if {self.test(depth - 1)} else {y})",
            f"({x} {choose(['and', 'or'])} {y})",
            f"tally.add({x})",
        ]
        if self.helpers:
            forms.append(f"{choose(self.helpers)}({x}, {y}, c, tally)")
        return choose(forms)

    def test(self, depth):
        choose = self.random.choice
        relations = ["<", "<=", ">", ">=", "==", "!="]
        plain = f"{self.number(depth)} {choose(relations)} {choose([self.number(0), 0, 4])}"
        if depth == 0:
            return plain
        return choose(
            [
                plain,
                f"{self.number(0)} & {choose([1, 2, 5])}",
                f"{plain} {choose(relations)} {self.number(1)}",
                f"not ({plain})",
                f"({plain} {choose(['and', 'or'])} {self.test(depth - 1)})",
            ]
        )


def indented(lines):
    return [f"    {line}" for line in lines]


def random_module(seed, count):
    """The source of a module with so many programs, listed in `PROGRAMS`."""
    generator = Generator(seed)
    helpers = ["helper0", "helper1"]
    functions = [generator.function(name, depth=1) for name in helpers]
    generator.helpers = helpers
    names = [f"program{i}" for i in range(count)]
    functions += [generator.function(name, depth=3) for name in names]
    return "\n\n".join([PRELUDE, *functions, f"PROGRAMS = ({', '.join(names)},)\n"])
