"""Random scalar, aggregate and window expressions that mean the same to linn and to DuckDB.

None can fail or overflow, and none depends on the order of rows or on how a quotient is rounded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import TypeVar

from random_queries.tree import Node, Sql, listed, optional, text
from random_queries.values import LITERALS, NUMBERS, Type, any_type, null

T = TypeVar("T")

COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]

# A sum has 38 digits, and DuckDB rounds a finer decimal that meets such a type, in CASE or UNION
# say. linn keeps the digits, as PostgreSQL does. So what could be that wide is cast to this.
_NARROW_DECIMAL = "decimal(18,3)"

# Expressions by their type: a pattern, and the types of the operands that fill it.
_FORMS: dict[Type, list[tuple[str, Sequence[Type]]]] = {
    Type.INT: [
        *((f"({{}} {operator} {{}})", [Type.INT] * 2) for operator in "+-"),
        *((f"({{}} {rest})", [Type.INT]) for rest in ("+ 1", "- 2", "* 2", "% 3", "/ 2")),
        ("abs({})", [Type.INT]),
        ("(- {})", [Type.INT]),
        ("CAST({} AS bigint)", [Type.INT]),
        ("length({})", [Type.STRING]),
        ("extract(year FROM {})", [Type.DATE]),
        ("CAST({} AS int)", [Type.DECIMAL]),
        ("({} - {})", [Type.DATE, Type.DATE]),
    ],
    Type.DECIMAL: [
        ("({} + {})", [Type.DECIMAL, Type.DECIMAL]),
        (f"CAST({{}} - {{}} AS {_NARROW_DECIMAL})", [Type.DECIMAL, Type.INT]),
        ("({} * 2)", [Type.DECIMAL]),
        ("round({}, 1)", [Type.DECIMAL]),
        ("CAST({} AS decimal(18,1))", [Type.DECIMAL]),
        ("CAST({} AS decimal(18,2))", [Type.INT]),
    ],
    Type.DOUBLE: [
        ("({} + {})", [Type.DOUBLE, Type.DOUBLE]),
        ("({} * {})", [Type.DOUBLE, Type.INT]),
        ("(- {})", [Type.DOUBLE]),
        ("CAST({} AS double)", [Type.INT]),
    ],
    Type.STRING: [
        ("({} || {})", [Type.STRING, Type.STRING]),
        ("concat({}, {})", [Type.STRING, Type.STRING]),
        ("lower({})", [Type.STRING]),
        ("substr({}, 1, 1)", [Type.STRING]),
        ("CAST({} AS varchar)", [Type.INT]),
    ],
    Type.DATE: [("CAST({} AS date)", [Type.TIMESTAMP]), ("({} + 1)", [Type.DATE])],
    Type.TIMESTAMP: [
        ("CAST({} AS timestamp)", [Type.DATE]),
        ("date_trunc('month', {})", [Type.TIMESTAMP]),
        ("({} + INTERVAL '1' HOUR)", [Type.TIMESTAMP]),
    ],
}
_FRAMES = [
    "UNBOUNDED PRECEDING AND CURRENT ROW",
    "CURRENT ROW AND UNBOUNDED FOLLOWING",
    "UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
]
_ROW_FRAMES = [*_FRAMES, "1 PRECEDING AND 1 FOLLOWING", "3 PRECEDING AND 1 PRECEDING"]


@dataclass(frozen=True)
class Value:
    """A column, or in a grouped query a key or an aggregate."""

    sql: Sql
    type: Type
    # The column's own name; empty if this is no column.
    name: str = ""


@dataclass(frozen=True)
class Scope:
    own: Sequence[Value]
    # The columns of the queries around this one.
    outer: Sequence[Value] = ()
    # How many more levels of subquery may begin here.
    depth: int = 0

    def local(self) -> "Scope":
        return Scope(self.own)

    def inside(self) -> "Scope":
        """What a subquery sees before its own FROM."""
        return Scope([], [*self.outer, *(v for v in self.own if v.name)], self.depth - 1)

    def seeing(self, own: Sequence[Value]) -> "Scope":
        return replace(self, own=own)


class Expressions:
    """Draws expressions. `subquery` makes a query of one column, and of one row if asked."""

    def __init__(self, rng: Random, subquery: Callable[[Type, Scope, bool], Sql]) -> None:
        self._rng = rng
        self._subquery = subquery

    def chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def pick(self, *choices: tuple[float, Callable[[], T]]) -> T:
        """Makes one of the choices, by weight."""
        weights, makers = zip(*choices, strict=True)
        make: Callable[[], T] = self._rng.choices(makers, weights)[0]
        return make()

    def literal(self, type_: Type) -> str:
        return null(type_) if self.chance(0.03) else self._rng.choice(LITERALS[type_])

    def leaf(self, type_: Type, scope: Scope) -> Sql:
        visible = scope.outer if scope.outer and self.chance(0.12) else scope.own
        fitting = [value.sql for value in visible if value.type is type_]
        return self._rng.choice(fitting) if fitting and self.chance(0.92) else self.literal(type_)

    def type_in(self, scope: Scope) -> Type:
        """A type that the scope has a value of."""
        return self._rng.choice(scope.own).type if scope.own else any_type(self._rng)

    def scalar(self, type_: Type, scope: Scope, size: int = 2) -> Sql:
        if size == 0 or self.chance(0.62):
            return self.leaf(type_, scope)
        if type_ is Type.BOOLEAN:
            return self.predicate(scope, size - 1)

        def form(pattern: str, types: Sequence[Type]) -> Node:
            return self._fill(type_, pattern, [(t, self.scalar(t, scope, size - 1)) for t in types])

        def subquery() -> Node:
            inner = self._subquery(type_, scope.inside(), True)
            return self._fill(type_, "({})", [(None, inner)])

        two = [type_, type_]
        return self.pick(
            (5, lambda: form(*self._rng.choice(_FORMS[type_]))),
            (2, lambda: form("coalesce({}, {})", two)),
            (1, lambda: form(self._rng.choice(["nullif", "greatest", "least"]) + "({}, {})", two)),
            (
                0.3,
                lambda: form(
                    "CASE {} WHEN {} THEN {} ELSE NULL END", [self.type_in(scope)] * 2 + [type_]
                ),
            ),
            (1, lambda: self._case(type_, scope, size - 1)),
            (3 * (scope.depth > 0), subquery),
        )

    def predicate(self, scope: Scope, size: int = 2) -> Sql:
        type_ = self.type_in(scope)
        rng = self._rng

        def form(pattern: str, *operands: Sql) -> Node:
            return self._fill(Type.BOOLEAN, pattern, [(None, operand) for operand in operands])

        def logic(pattern: str) -> Node:
            count = pattern.count("{}")
            operands = [(Type.BOOLEAN, self.predicate(scope, size - 1)) for _ in range(count)]
            return self._fill(Type.BOOLEAN, pattern, operands)

        def operand() -> Sql:
            return self.scalar(type_, scope, min(size, 1))

        def other() -> Sql:
            comparable = rng.choice(NUMBERS) if type_ in NUMBERS and self.chance(0.1) else type_
            return self.scalar(comparable, scope, 1) if self.chance(0.4) else self.literal(type_)

        def rows() -> Sql:
            return self._subquery(type_, scope.inside(), False)

        def in_list() -> Node:
            items = listed([other() for _ in range(rng.randint(1, 5))])
            return form(f"({{}} {negation}IN ({{}}))", operand(), items)

        def like() -> Node:
            pattern = rng.choice(["a%", "%b%", "_", "a_c", "%c", "ab", "%", "abcdefghijklmnopq%"])
            return form(f"({{}} {negation}LIKE '{pattern}')", self.leaf(Type.STRING, scope))

        negation, comparison = rng.choice(["", "NOT "]), rng.choice(COMPARISONS)
        quantifier, truth = rng.choice(["ANY", "ALL"]), rng.choice(["TRUE", "FALSE", "NULL"])
        deeper, nested = size > 0, scope.depth > 0
        return self.pick(
            (8, lambda: form(f"({{}} {comparison} {{}})", operand(), other())),
            (2, lambda: form(f"({{}} IS {negation}NULL)", operand())),
            (1, lambda: form(f"({{}} IS {negation}DISTINCT FROM {{}})", operand(), other())),
            (
                1,
                lambda: form(
                    f"({{}} {negation}BETWEEN {{}} AND {{}})", operand(), other(), other()
                ),
            ),
            (1.5, in_list),
            (0.7, like),
            (1.5 * deeper, lambda: logic("({} AND {})")),
            (4 * deeper, lambda: logic("({} OR {})")),
            (1 * deeper, lambda: logic("(NOT {})")),
            (0.7 * deeper, lambda: logic(f"({{}} IS {negation}{truth})")),
            (3 * nested, lambda: form(f"({negation}EXISTS ({{}}))", rows())),
            (3 * nested, lambda: form(f"({{}} {negation}IN ({{}}))", operand(), rows())),
            (
                1.5 * nested,
                lambda: form(f"({{}} {comparison} {quantifier} ({{}}))", operand(), rows()),
            ),
            (
                2 * nested,
                lambda: form(
                    f"({{}} {comparison} ({{}}))",
                    operand(),
                    self._subquery(type_, scope.inside(), True),
                ),
            ),
        )

    def link(self, left: Sequence[Value], right: Sequence[Value]) -> Sql:
        """A comparison between two sets of columns, most often an equality of namesakes."""
        pairs = [(a, b) for a in left for b in right if a.type is b.type]
        if not pairs:
            return "true"
        weights = [(12 if a.name == "k" else 4) if a.name == b.name else 1 for a, b in pairs]
        sides = [
            self.scalar(value.type, Scope([value]), 1) if self.chance(0.2) else value.sql
            for value in self._rng.choices(pairs, weights)[0]
        ]
        self._rng.shuffle(sides)
        operators = ["=", "IS NOT DISTINCT FROM", "<", ">=", "<>"]
        operator = self._rng.choices(operators, weights=[16, 2, 1, 1, 0.5])[0]
        return text("(", sides[0], f" {operator} ", sides[1], ")", simpler=["true"])

    def aggregate(self, type_: Type, scope: Scope, over: Sql = "") -> Node:
        """An aggregate of the scope's own columns, or with `over` a window function."""
        rng, local = self._rng, scope.local()

        def call(name: str, argument_type: Type | None) -> Node:
            argument: Sql = "*"
            if argument_type:
                distinct = optional("DISTINCT ") if not over and self.chance(0.2) else ""
                argument = text(distinct, self.scalar(argument_type, local, 1))
            condition: Sql = ""
            if not over and self.chance(0.1):
                condition = optional(" FILTER (WHERE ", self.predicate(local, 0), ")")
            return text(name, "(", argument, ")", condition, over)

        def total() -> Node:
            wide = call("sum", type_)
            return text("CAST(", wide, f" AS {_NARROW_DECIMAL})") if type_ is Type.DECIMAL else wide

        def moment() -> Node:
            # The offset keeps the value far from where `floor` steps, so rounding cannot show.
            inner = call("avg" if over else rng.choice(["avg", "avg", "var_samp"]), Type.INT)
            return text("floor(CAST(", inner, " AS double) + CAST(0.0137137 AS double))")

        def ordered_text() -> Node:
            word = self.leaf(Type.STRING, local)
            return text(f"string_agg({word}, '-' ORDER BY ({word} || '') DESC)")

        extremes = ["bool_and", "bool_or"] if type_ is Type.BOOLEAN else ["min", "max"]
        return self.pick(
            (2, lambda: call(rng.choice(extremes), type_)),
            (3 * (type_ in NUMBERS), total),
            (2 * (type_ is Type.INT), lambda: call("count", None)),
            (2 * (type_ is Type.INT), lambda: call("count", self.type_in(local))),
            (4 * (type_ is Type.DOUBLE), moment),
            (0.5 * (type_ is Type.STRING and not over), ordered_text),
        )

    def window(self, type_: Type, scope: Scope, identity: Sequence[Sql] | None) -> Node:
        """A window function. It counts rows only if `identity` tells them apart."""
        rng, local = self._rng, scope.local()

        def keys(most: int) -> list[Sql]:
            count = min(rng.randint(1, most), len(local.own))
            return [value.sql for value in rng.sample(local.own, count)]

        partition = optional("PARTITION BY ", listed(keys(2)), " ") if self.chance(0.75) else ""
        order = [self.sort_key(key) for key in keys(2)]
        if identity and self.chance(0.5):
            total = text(
                " OVER (", partition, "ORDER BY ", ", ".join([*order, *map(str, identity)])
            )
            plain = text(total, ")")
            framed = text(total, f" ROWS BETWEEN {rng.choice(_ROW_FRAMES)})")
            argument = self.leaf(type_, local)
            numbering = rng.choice(["row_number()", "row_number()", "ntile(3)"])
            return self.pick(
                (3 * (type_ is Type.INT), lambda: text(numbering, plain)),
                (1, lambda: text(rng.choice(["lag(", "lead("]), argument, ")", plain)),
                (1, lambda: text(rng.choice(["first", "last"]), "_value(", argument, ")", framed)),
                (2, lambda: self.aggregate(type_, local, framed)),
            )
        frame = optional(f" RANGE BETWEEN {rng.choice(_FRAMES)}") if self.chance(0.4) else ""
        if (numbers := [v.sql for v in local.own if v.type is Type.INT]) and self.chance(0.2):
            order = [self.sort_key(rng.choice(numbers))]
            frame = optional(
                f" {rng.choice(['RANGE', 'GROUPS'])} BETWEEN {rng.choice(_ROW_FRAMES)}"
            )
        ordered = text(" OVER (", partition, "ORDER BY ", listed(order))
        return self.pick(
            (
                2 * (type_ is Type.INT),
                lambda: text(rng.choice(["", "dense_"]), "rank()", ordered, ")"),
            ),
            (2, lambda: self.aggregate(type_, local, text(ordered, frame, ")"))),
            (2, lambda: self.aggregate(type_, local, text(" OVER (", partition, ")"))),
        )

    def sort_key(self, key: Sql) -> str:
        direction = self._rng.choice(["", "", " DESC"])
        return f"{key}{direction}{self._rng.choice(['', '', ' NULLS FIRST', ' NULLS LAST'])}"

    def _case(self, type_: Type, scope: Scope, size: int) -> Node:
        then, otherwise = self.scalar(type_, scope, size), self.scalar(type_, scope, size)
        rest = optional(" ELSE ", otherwise) if self.chance(0.7) else ""
        condition = self.predicate(scope, size)
        return text(
            "CASE WHEN ", condition, " THEN ", then, rest, " END", simpler=[then, otherwise]
        )

    @staticmethod
    def _fill(type_: Type, pattern: str, operands: Sequence[tuple[Type | None, Sql]]) -> Node:
        """A pattern with its operands, which can shrink to a constant or an operand of its type."""
        first, *pieces = pattern.split("{}")
        parts: list[Sql] = [first]
        for (_, operand), piece in zip(operands, pieces, strict=True):
            parts += [operand, piece]
        alike = [operand for operand_type, operand in operands if operand_type is type_]
        constants = LITERALS[type_][: 2 if type_ is Type.BOOLEAN else 1]
        return text(*parts, simpler=[*constants, *alike])
