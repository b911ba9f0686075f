//! Says what one operator does, in the user's own names.

use datafusion::logical_expr::Operator;
use itertools::Itertools;

use crate::algebra::{ColumnId, Expr, JoinKind, SortKey, Target};
use crate::memo::{Join, Logical, Memo, Phase};
use crate::property::{Distribution, Partitioning, Required, Scheme};
use crate::rules::{Algorithm, Physical};
use crate::search::Node;
use crate::sql::ChangeKind;

/// A long list says no more than its beginning.
const MOST_LISTED: usize = 8;

fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut items = items.into_iter();
    let listed = items.by_ref().take(MOST_LISTED).join(separator);
    if items.next().is_some() { format!("{listed}{separator}…") } else { listed }
}

fn labels<'a>(memo: &Memo, ids: impl IntoIterator<Item = &'a ColumnId>) -> String {
    list(ids.into_iter().map(|id| memo.columns.label(*id).to_owned()), ", ")
}

fn calls(memo: &Memo, named: &[(ColumnId, Expr)]) -> String {
    list(named.iter().map(|(_, call)| memo.columns.describe(call)), ", ")
}

pub(crate) fn describe_conditions<'a>(memo: &Memo, conditions: impl IntoIterator<Item = &'a Expr>) -> String {
    let conditions: Vec<&Expr> = conditions.into_iter().collect();
    match conditions[..] {
        [only] => memo.columns.describe(only),
        _ => list(conditions.into_iter().map(|condition| conjunct(memo, condition)), " AND "),
    }
}

/// A condition as one side of an AND.
fn conjunct(memo: &Memo, condition: &Expr) -> String {
    let text = memo.columns.describe(condition);
    if matches!(condition, Expr::BinaryExpr(binary) if binary.op == Operator::Or) {
        format!("({text})")
    } else {
        text
    }
}

fn order(memo: &Memo, keys: &[SortKey]) -> String {
    let key = |key: &SortKey| {
        let nulls = match (key.descending, key.nulls_first) {
            (false, true) => " NULLS FIRST",
            (true, false) => " NULLS LAST",
            _ => "",
        };
        format!("{}{}{nulls}", memo.columns.label(key.column), if key.descending { " DESC" } else { "" })
    };
    list(keys.iter().map(key), ", ")
}

/// ` {word} {text}`, or nothing if there is no text.
fn clause(word: &str, text: String) -> String {
    if text.is_empty() { text } else { format!(" {word} {text}") }
}

fn keys(memo: &Memo, partitioning: &Partitioning) -> String {
    match &partitioning.scheme {
        Scheme::Hash => labels(memo, &partitioning.keys),
        Scheme::Stored(dividers) => {
            let fields = partitioning.keys.iter().zip(dividers);
            list(fields.map(|(key, divider)| divider.to_sql(memo.columns.label(*key))), ", ")
        }
        Scheme::Skewed { frequent, replicate } => {
            let values = list(frequent.iter().map(ToString::to_string), ", ");
            format!(
                "{} {} {values}",
                labels(memo, &partitioning.keys),
                if *replicate { "copying" } else { "spreading" }
            )
        }
    }
}

pub(super) fn describe_required(memo: &Memo, required: &Required) -> String {
    let distribution = match &required.distribution {
        Distribution::Single => "single".into(),
        Distribution::Spread => "any".into(),
        Distribution::Replicated => "replicated".into(),
        Distribution::Partitioned(by) => {
            let scheme = if matches!(by.scheme, Scheme::Stored(_)) { "stored" } else { "hashed" };
            format!("{scheme}({}){}", keys(memo, by), if by.nulls_together { " nulls together" } else { "" })
        }
    };
    let in_place = if required.without_exchange { ", in place" } else { "" };
    format!("{distribution}{}{in_place}", clause("sorted by", order(memo, &required.order)))
}

fn join_text(memo: &Memo, join: &Join, swapped: bool) -> String {
    // The probe side is listed first, so a left join that builds its left side reads as a right join.
    let kind = match (join.kind, swapped) {
        (JoinKind::Inner, _) if join.keys.is_empty() && join.conditions.is_empty() => "cross",
        (JoinKind::Inner, _) => "inner",
        (JoinKind::Full, _) => "full",
        (JoinKind::Left, false) => "left",
        (JoinKind::Left, true) => "right",
        (JoinKind::Semi, false) => "semi",
        (JoinKind::Semi, true) => "right semi",
        (JoinKind::Anti, false) => "anti",
        (JoinKind::Anti, true) => "right anti",
        (JoinKind::Mark(_), false) => "mark",
        (JoinKind::Mark(_), true) => "right mark",
    };
    let keys = join.keys.iter().map(|key| {
        let [first, second] =
            [swapped, !swapped].map(|side| memo.columns.label(key.sides[usize::from(side)]));
        format!("{first} {} {second}", if key.nulls_equal { "IS NOT DISTINCT FROM" } else { "=" })
    });
    let conditions = join.conditions.iter().map(|condition| conjunct(memo, condition));
    format!("{kind}{}", clause("on", list(keys.chain(conditions), " AND ")))
}

fn limit_text(offset: u64, fetch: Option<u64>) -> String {
    let fetch = fetch.map_or("all".into(), |fetch| fetch.to_string());
    if offset == 0 { fetch } else { format!("{fetch} offset {offset}") }
}

pub(super) fn describe_logical(memo: &Memo, operator: &Logical) -> String {
    match operator {
        Logical::Scan { scan, .. } => format!("Scan {}", scan.table.name),
        Logical::Values { rows, .. } => format!("Values {}", rows.len()),
        Logical::Series { start, step, count, .. } => format!("Series of {count} from {start} by {step}"),
        Logical::Filter { conditions } => format!("Filter {}", describe_conditions(memo, conditions)),
        Logical::Project { items, .. } => {
            let computed = items.iter().filter(|(_, expr)| ColumnId::of(expr).is_none());
            format!("Project {}", list(computed.map(|(_, expr)| memo.columns.describe(expr)), ", "))
                .trim_end()
                .into()
        }
        Logical::Join(join) => format!("Join {}", join_text(memo, join, false)),
        Logical::Aggregate(aggregate, phase) => {
            let name = match phase {
                Phase::Complete => "Aggregate",
                Phase::Partial => "Aggregate partial",
                Phase::Final => "Aggregate final",
            };
            let functions = format!("{name} {}", calls(memo, &aggregate.functions));
            format!("{}{}", functions.trim_end(), clause("by", labels(memo, &aggregate.keys)))
        }
        Logical::Expand { rows, .. } => format!("Expand into {} grouping sets", rows.len()),
        Logical::Window { partition_by, order_by, functions } => {
            let names = functions.iter().map(|(id, call)| match call {
                Expr::WindowFunction(call) => call.fun.name().to_owned(),
                _ => memo.columns.label(*id).to_owned(),
            });
            let over = clause("by", labels(memo, partition_by)) + &clause("order by", order(memo, order_by));
            format!("Window {}{over}", list(names, ", "))
        }
        Logical::Limit { offset, fetch, partial, .. } => {
            format!("Limit {}{}", limit_text(*offset, *fetch), if *partial { " per task" } else { "" })
        }
        Logical::Union { .. } => "Union".into(),
        Logical::Unnest { lists, .. } => format!("Unnest {}", calls(memo, lists)),
        Logical::CteRead { cte, .. } => {
            let name = memo.query.ctes.iter().find(|known| known.id == *cte).map_or("", |known| &known.name);
            format!("Shared {name}")
        }
        Logical::Recursive { distinct, .. } => {
            format!("Recursive{}", if *distinct { " distinct" } else { "" })
        }
        Logical::WorkTable { .. } => "WorkTable".into(),
        Logical::Sink { .. } => match &memo.query.target {
            Target::Table { name, .. } => format!("Write {name}"),
            Target::Change { kind: ChangeKind::Update, name, .. } => format!("Update {name}"),
            Target::Change { kind: ChangeKind::Delete, name, .. } => format!("Delete from {name}"),
            Target::Change { kind: ChangeKind::Merge, name, .. } => format!("Merge into {name}"),
            Target::Files { path, .. } => format!("Copy to {path}"),
            Target::Chores { name } => format!("Maintain {name}"),
            Target::Statistics { name } => format!("Analyze {name}"),
            Target::Client => "Result".into(),
        },
    }
}

pub(crate) fn describe_exchange(memo: &Memo, required: &Required) -> String {
    match &required.distribution {
        Distribution::Single => format!("Gather{}", clause("merging by", order(memo, &required.order))),
        Distribution::Spread => "Scatter".into(),
        Distribution::Replicated => "Broadcast".into(),
        Distribution::Partitioned(by) => format!("Repartition by {}", keys(memo, by)),
    }
}

/// An operator's line in two parts, since a scan's count of files goes between them.
pub(crate) fn describe(memo: &Memo, node: &Node) -> (String, String) {
    let operator = node.logical(memo);
    let head = match (&node.operator, operator) {
        (Physical::Join(plan), Some(Logical::Join(join))) => {
            let name = match plan.algorithm {
                Algorithm::Merge => "MergeJoin",
                Algorithm::Hash if join.keys.is_empty() => "NestedLoopJoin",
                Algorithm::Hash => "HashJoin",
            };
            format!("{name} {} strategy={}", join_text(memo, join, plan.build == 0), plan.strategy)
        }
        (Physical::TopK, Some(Logical::Limit { order_by, offset, fetch, .. })) => {
            format!("TopK {} by {}", limit_text(*offset, *fetch), order(memo, order_by))
        }
        (_, Some(operator @ Logical::CteRead { .. })) => {
            format!(
                "{} of {}",
                describe_exchange(memo, &node.required),
                describe_logical(memo, operator).replacen('S', "s", 1)
            )
        }
        (_, Some(operator)) => describe_logical(memo, operator),
        (Physical::Sort, None) => format!("Sort by {}", order(memo, &node.required.order)),
        (_, None) => describe_exchange(memo, &node.required),
    };
    let Some(Logical::Scan { scan, .. }) = operator else { return (head, String::new()) };
    let grouped = match &node.required.distribution {
        Distribution::Partitioned(by) => clause("grouped by", keys(memo, by)),
        _ => String::new(),
    };
    let sorted = clause("in order of", order(memo, &node.required.order));
    (head, grouped + &sorted + &clause("where", describe_conditions(memo, &scan.filters)))
}
