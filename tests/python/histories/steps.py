"""Draws statements. Each comes with what it must do to the model, worked out in plain Python."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from histories.model import GROUP, KEY, TYPES, WIDER, Column, Model, Row, Rows

FUTURE = "TIMESTAMP '2999-01-01 00:00:00'"
MODES = ("copy-on-write", "merge-on-read")
CHANGES = ("delete", "update", "merge")


@dataclass
class Write:
    """A statement that commits at most one snapshot."""

    sql: str
    branch: str
    rows: Rows
    # The keys of the rows that get new values, even if those equal the old ones.
    touched: frozenset[int] = frozenset()
    # The words of an error with which linn may refuse it.
    may_fail: str | None = None


@dataclass
class Alteration:
    """A statement that makes no snapshot. The model has been changed already."""

    sql: str


@dataclass
class Cleanup:
    """A statement that deletes files, and leaves these snapshots."""

    sql: str
    retained: set[int]


Step = Write | Alteration | Cleanup


class Steps:
    def __init__(self, model: Model, draw: Random, table: str) -> None:
        self.model, self.draw, self.table = model, draw, table

    def create(self, mode: str) -> str:
        self.model.partitioning = self.draw.choice([[], [("{}", GROUP)], [("bucket(3, {})", KEY)]])
        columns = ", ".join(f"{column.name} {column.type}" for column in self.model.columns)
        fields = "".join(f"PARTITIONED BY ({self._field(one)})" for one in self.model.partitioning)
        modes = "".join(f", 'write.{change}.mode' = '{mode}'" for change in CHANGES)
        return (
            f"CREATE TABLE {self.table} ({columns}) {fields} TBLPROPERTIES ('format-version' = "
            f"'{self.model.version}', 'commit.manifest.min-count-to-merge' = '4'{modes})"
        )

    def any(self) -> Step:
        kinds: list[Callable[[], Step | None]]
        kinds = [self.write, self.rewrite, self.evolve, self.lay_out, self.refer, self.clean_up]
        (kind,) = self.draw.choices(kinds, [10, 2, 3, 2, 3, 1])
        return kind() or self.any()

    def write(self) -> Write:
        branch = self._branch()
        table = self.table if branch == "main" else f"{self.table}.branch_{branch}"
        old = self.model.rows(branch)
        kinds = [self._insert, self._delete, self._update, self._merge] * 3 + [self._overwrite]
        write = (self._insert if len(old) < 8 else self.draw.choice(kinds))(table, old)
        return replace(write, branch=branch)

    def _insert(self, table: str, old: Rows) -> Write:
        new = self._new_rows()
        return Write(f"INSERT INTO {table} VALUES {self._values(new)}", "", old | new)

    def _delete(self, table: str, old: Rows) -> Write:
        condition, holds = self.condition()
        kept = {key: row for key, row in old.items() if not holds(row)}
        return Write(f"DELETE FROM {table} WHERE {condition}", "", kept)

    def _update(self, table: str, old: Rows) -> Write:
        (condition, holds), column = self.condition(), self._value_column()
        value = column.draw(self.draw)
        changed = {key: row | {column.id: value} for key, row in old.items() if holds(row)}
        sql = f"UPDATE {table} SET {column.name} = {column.literal(value)} WHERE {condition}"
        return Write(sql, "", old | changed, frozenset(changed))

    def _merge(self, table: str, old: Rows) -> Write:
        matched = {key: self._row(key) for key in self.draw.sample(sorted(old), 6)}
        source, key = matched | self._new_rows(), self.model.column(KEY).name
        names = ", ".join(column.name for column in self.model.columns)
        sql = (
            f"MERGE INTO {table} t USING (VALUES {self._values(source)}) AS s({names}) "
            f"ON t.{key} = s.{key} WHEN MATCHED AND t.{key} % 3 = 0 THEN DELETE "
            "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )
        rows = {k: row for k, row in (old | source).items() if k not in matched or k % 3}
        return Write(sql, "", rows, frozenset(matched))

    def _overwrite(self, table: str, old: Rows) -> Write:
        new, group = self._new_rows(), self.model.column(GROUP)
        if ("{}", GROUP) not in self.model.partitioning:
            return Write(f"INSERT OVERWRITE {table} VALUES {self._values(new)}", "", new)
        value = self.draw.randrange(3)
        new = {key: row | {GROUP: value} for key, row in new.items()}
        kept = {key: row for key, row in old.items() if row[GROUP] != value}
        values = self._values(new, without=GROUP)
        sql = f"INSERT OVERWRITE {table} PARTITION ({group.name} = {value}) VALUES {values}"
        # Files of an earlier spec can reach across partitions.
        return Write(sql, "", kept | new, may_fail="both rows that are to be overwritten")

    def rewrite(self) -> Write:
        branch = self._branch()
        condition = self.condition()[0].replace("'", "''")
        ways = [
            "options => map('rewrite-all', 'true')",
            "options => map('min-input-files', '2')",
            f"strategy => 'sort', sort_order => '{self._value_column().name} DESC'",
            f"options => map('delete-file-threshold', '1'), where => '{condition}'",
        ]
        table = self.table if branch == "main" else f"{self.table}.branch_{branch}"
        sql = f"CALL system.rewrite_data_files('{table}', {self.draw.choice(ways)})"
        if self.draw.random() < 0.3:
            sql = f"CALL system.rewrite_manifests('{table}')"
        return Write(sql, branch, self.model.rows(branch))

    def evolve(self) -> Alteration | None:
        model, column = self.model, self.draw.choice(self.model.columns)
        columns, name = list(model.columns), f"c{model.fresh()}"
        at = columns.index(column)
        in_use = {KEY, GROUP, model.sorted_by, *(source for _, source in model.partitioning)}
        match self.draw.choice(["add", "add", "rename", "drop", "widen", "widen", "move"]):
            case "add":
                # The name of a column that was dropped must not bring its values back.
                name = name if any(other.name == "s" for other in columns) else "s"
                new = Column(model.last_number, name, self.draw.choice(TYPES))
                new = replace(new, default=new.draw(self.draw) if model.version == 3 else None)
                columns.insert(at + 1, new)
                default = "" if new.default is None else f"DEFAULT {new.literal(new.default)}"
                change = f"ADD COLUMN {name} {new.type} {default} AFTER {column.name}"
            case "rename":
                columns[at] = replace(column, name=name)
                change = f"RENAME COLUMN {column.name} TO {name}"
            case "drop" if column.id not in in_use:
                columns.remove(column)
                change = f"DROP COLUMN {column.name}"
            case "widen" if column.type in WIDER:
                columns[at] = replace(column, type=WIDER[column.type])
                change = f"ALTER COLUMN {column.name} TYPE {WIDER[column.type]}"
            case "move" if at > 0:
                columns.insert(0, columns.pop(at))
                change = f"ALTER COLUMN {column.name} FIRST"
            case _:
                return None
        model.columns = columns
        return self._alter(change)

    def lay_out(self) -> Alteration | None:
        model, column = self.model, self.draw.choice(self.model.columns)
        match self.draw.choice(["add", "add", "drop", "order", "mode", "upgrade"]):
            case "add" if len(model.partitioning) < 2:
                if any(source == column.id for _, source in model.partitioning):
                    return None
                model.partitioning.append((self.draw.choice(_transforms(column)), column.id))
                return self._alter(f"ADD PARTITION FIELD {self._field(model.partitioning[-1])}")
            case "drop" if model.partitioning:
                return self._alter(f"DROP PARTITION FIELD {self._field(model.partitioning.pop(0))}")
            case "order":
                model.sorted_by = column.id
                return self._alter(f"WRITE ORDERED BY {column.name}")
            case "mode":
                change, mode = self.draw.choice(CHANGES), self.draw.choice(MODES)
                return self._alter(f"SET TBLPROPERTIES ('write.{change}.mode' = '{mode}')")
            case "upgrade" if model.version == 2 and len(model.snapshots) > 8:
                model.version = 3
                return self._alter("SET TBLPROPERTIES ('format-version' = '3')")
        return None

    def refer(self) -> Alteration | None:
        model = self.model
        if not model.branches:
            return None
        name, branch = f"r{model.fresh()}", self._branch()
        snapshot = self.draw.choice(list(model.snapshots))
        match self.draw.choice(["tag", "branch", "drop", "forward", "back", "jump"]):
            case "tag":
                model.tags[name] = snapshot
                return self._alter(f"CREATE TAG {name} AS OF VERSION {snapshot}")
            case "branch":
                model.branches[name] = model.branches["main"]
                return self._alter(f"CREATE BRANCH {name}")
            case "drop" if branch != "main":
                del model.branches[branch]
                return self._alter(f"DROP BRANCH {branch}")
            case "drop" if model.tags:
                return self._alter(f"DROP TAG {model.tags.popitem()[0]}")
            case "forward" if model.branches["main"] in model.ancestors(model.branches[branch]):
                model.branches["main"] = model.branches[branch]
                return self._call("fast_forward", f"'main', '{branch}'")
            case "back":
                model.branches["main"] = self.draw.choice(model.ancestors(model.branches["main"]))
                return self._call("rollback_to_snapshot", str(model.branches["main"]))
            case "jump":
                model.branches["main"] = snapshot
                return self._call("set_current_snapshot", str(snapshot))
        return None

    def clean_up(self) -> Cleanup:
        if self.draw.random() < 0.3:
            sql = f"CALL system.remove_orphan_files('{self.table}', {FUTURE})"
            return Cleanup(sql, set(self.model.snapshots))
        count = self.draw.randint(1, 6)
        sql = f"CALL system.expire_snapshots('{self.table}', {FUTURE}, {count})"
        return Cleanup(sql, self.model.retained(count))

    def condition(self) -> tuple[str, Callable[[Row], bool]]:
        """A condition in SQL, and the same in Python."""
        column = self.draw.choice(self.model.columns)
        if column.id == KEY:
            last, rest = self.draw.randrange(self.model.last_number), self.draw.randrange(4)
            if self.draw.random() < 0.3:
                return f"{column.name} < {last}", lambda row: bool(row[KEY] < last)
            return f"{column.name} % 4 = {rest}", lambda row: bool(row[KEY] % 4 == rest)
        value = column.draw(self.draw)
        test = "IS NULL" if value is None else f"= {column.literal(value)}"
        return f"{column.name} {test}", lambda row: bool(column.of(row) == value)

    def _branch(self) -> str:
        return self.draw.choice(["main", *self.model.branches])

    def _value_column(self) -> Column:
        return self.draw.choice([column for column in self.model.columns if column.id != KEY])

    def _row(self, key: int) -> Row:
        return {column.id: column.draw(self.draw) for column in self.model.columns} | {KEY: key}

    def _new_rows(self) -> Rows:
        keys = [self.model.fresh() for _ in range(self.draw.randint(1, 16))]
        return {key: self._row(key) for key in keys}

    def _values(self, rows: Rows, without: int | None = None) -> str:
        columns = [column for column in self.model.columns if column.id != without]
        cells = ([column.literal(row[column.id]) for column in columns] for row in rows.values())
        return ", ".join(f"({', '.join(row)})" for row in cells)

    def _field(self, field: tuple[str, int]) -> str:
        return field[0].format(self.model.column(field[1]).name)

    def _alter(self, change: str) -> Alteration:
        return Alteration(f"ALTER TABLE {self.table} {change}")

    def _call(self, procedure: str, arguments: str) -> Alteration:
        return Alteration(f"CALL system.{procedure}('{self.table}', {arguments})")


def _transforms(column: Column) -> list[str]:
    if column.id == KEY:
        return ["bucket(2, {})", "bucket(3, {})", "truncate(64, {})"]
    match column.type:
        case "boolean" | "float" | "double":
            return ["{}"]
        case "date":
            return ["{}", "months({})", "bucket(2, {})"]
        case _:
            return ["{}", "{}", "bucket(2, {})", "truncate(2, {})"]
