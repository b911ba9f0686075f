"""The types that queries draw on, each with a few values, so that rows often match.

Numbers are small, so nothing overflows. Doubles are multiples of a quarter, so their sums are
exact in any order.
"""

from enum import Enum
from random import Random


class Type(Enum):
    INT = "bigint"
    DECIMAL = "decimal(9,2)"
    DOUBLE = "double"
    STRING = "varchar"
    DATE = "date"
    TIMESTAMP = "timestamp"
    BOOLEAN = "boolean"


NUMBERS = (Type.INT, Type.DECIMAL, Type.DOUBLE)

# The first of each is the plainest. Times lie on both sides of 1970 and of each unit's border.
LITERALS: dict[Type, list[str]] = {
    Type.INT: ["1", "0", "2", "3", "4", "5", "7", "8", "10", "16", "-1", "-3"],
    Type.DECIMAL: ["1.00", "0.00", "2.00", "0.50", "2.25", "3.00", "10.01", "-1.00", "-0.05"],
    Type.DOUBLE: [f"CAST('{v}' AS double)" for v in (1, 0, "-0.0", 0.25, 2, 3, 7.5, -1, -2.75)],
    Type.STRING: [
        f"'{v}'"
        for v in ("a", "", "b", "ab", "abc", "B", "a_c", "éa", "it''s", "abcdefghijklmnopqrstu")
    ],
    Type.DATE: [
        f"DATE '{v}'"
        for v in (
            *("2024-01-01", "2024-01-02", "2024-01-31", "2024-02-29", "2023-12-31"),
            *("1970-01-01", "1969-12-31", "1968-06-15"),
        )
    ],
    Type.TIMESTAMP: [
        f"TIMESTAMP '{v}'"
        for v in (
            *("2024-01-01 00:00:00", "2024-01-01 00:59:59.999999", "2024-01-01 01:00:00"),
            *("2024-01-02 12:30:00", "2024-02-29 00:00:00", "2023-12-31 23:59:59.999999"),
            *("1970-01-01 00:00:00", "1969-12-31 23:59:59.999999"),
        )
    ],
    Type.BOOLEAN: ["true", "false"],
}


def any_type(rng: Random) -> Type:
    return rng.choices(list(Type), weights=[12, 2, 2, 4, 2, 1, 1])[0]


def null(type_: Type) -> str:
    return f"CAST(NULL AS {type_.value})"
