//! The select list: its stars written out, and a name for every column.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind, Spanned};
use datafusion::sql::sqlparser::tokenizer::Span;
use itertools::Itertools;
use linn_common::{Error, Result, did_you_mean};

use super::binder::{Binder, refuse_any, shortened, unsupported};
use super::scalar::Typed;
use super::scope::Reach;
use crate::algebra::ColumnId;
use crate::sql::{Identifier, Name, limits};

pub(super) struct Item {
    pub name: Arc<str>,
    pub value: Typed,
    /// The position in the select list of what it was written as.
    pub written_at: usize,
}

/// An expression as the name of a column: as it was written, but with its functions in lower case.
pub(super) fn written_name(mut node: ast::Expr) -> String {
    let _ = ast::visit_expressions_mut(&mut node, |inner| {
        if let ast::Expr::Function(call) = inner
            && let [ast::ObjectNamePart::Identifier(name)] = call.name.0.as_mut_slice()
        {
            name.value.make_ascii_lowercase();
        }
        ControlFlow::<()>::Continue(())
    });
    shortened(node.to_string())
}

impl Binder<'_> {
    /// Binds the items in order. Each may use the aliases before it.
    pub fn select_list(&mut self, written: &[SelectItem]) -> Result<Vec<Item>> {
        let mut items = Vec::with_capacity(written.len());
        for (written_at, item) in written.iter().enumerate() {
            let named = self.select_item(item).map_err(|error| self.locate(error, || item.span()))?;
            items.extend(named.into_iter().map(|(name, value)| Item { name, value, written_at }));
            limits::COLUMNS.check(items.len())?;
        }
        Ok(items)
    }

    fn select_item(&mut self, item: &SelectItem) -> Result<Vec<(Arc<str>, Typed)>> {
        match item {
            SelectItem::UnnamedExpr(node) => {
                let value = self.scalar(node)?;
                Ok(vec![(self.default_name(node, &value), value)])
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                let (name, value) = (Arc::<str>::from(alias.value.as_str()), self.scalar(expr)?);
                self.frame().aliases.push((Arc::clone(&name), value.clone()));
                Ok(vec![(name, value)])
            }
            SelectItem::Wildcard(options) => self.star(&[], options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                self.star(&Name::try_from(name)?.0, options)
            }
            other => Err(unsupported(format!("`{other}`"))),
        }
    }

    /// A column keeps the name that its table gave it, whatever case the query uses.
    fn default_name(&mut self, node: &ast::Expr, value: &Typed) -> Arc<str> {
        let last = match node {
            ast::Expr::Nested(inner) => return self.default_name(inner, value),
            ast::Expr::Identifier(name) => Some(name),
            ast::Expr::CompoundIdentifier(path) => path.last(),
            _ => None,
        };
        let Some(last) = last else { return written_name(node.clone()).into() };
        let (id, wanted) = (ColumnId::of(&value.expr), Identifier::from(last));
        let declared =
            self.frame().scope.0.iter().find(|column| Some(column.id) == id && wanted.matches(&column.name));
        declared.map_or_else(|| wanted.text.as_str().into(), |column| Arc::clone(&column.name))
    }

    fn star(
        &mut self,
        qualifier: &[Identifier],
        options: &ast::WildcardAdditionalOptions,
    ) -> Result<Vec<(Arc<str>, Typed)>> {
        refuse_any(&[
            (options.opt_ilike.is_some(), "* ILIKE"),
            (options.opt_alias.is_some(), "an alias for *"),
        ])?;
        let mut listed = self.starred(qualifier)?;
        self.count_terms(listed.len())?;

        let mut excluded: Vec<&ast::Ident> = Vec::new();
        if let Some(except) = &options.opt_except {
            excluded.extend([&except.first_element].into_iter().chain(&except.additional_elements));
        }
        let exclude = match &options.opt_exclude {
            Some(ast::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ast::ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for name in exclude {
            let only = name.0.iter().exactly_one().ok().and_then(|part| part.as_ident());
            excluded.push(only.ok_or_else(|| unsupported("EXCLUDE with a qualified name"))?);
        }
        for name in excluded {
            position_among(&listed, name)?;
            listed.retain(|(listed, _)| !Identifier::from(name).matches(listed));
        }
        for replacement in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let position = position_among(&listed, &replacement.column_name)?;
            listed[position].1 = self.scalar(&replacement.expr)?;
        }
        let renames = match &options.opt_rename {
            Some(ast::RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(ast::RenameSelectItem::Multiple(renames)) => renames,
            None => &[],
        };
        let positions: Vec<_> =
            renames.iter().map(|rename| position_among(&listed, &rename.ident)).try_collect()?;
        for (position, rename) in positions.into_iter().zip(renames) {
            listed[position].0 = rename.alias.value.as_str().into();
        }
        if listed.is_empty() { Err(Error::invalid("* has no columns to list here")) } else { Ok(listed) }
    }

    /// The columns of `qualifier.*`: those of a relation, or the fields of a struct.
    fn starred(&mut self, qualifier: &[Identifier]) -> Result<Vec<(Arc<str>, Typed)>> {
        let innermost = self.frames.len() - 1;
        for depth in (0..=innermost).rev() {
            let frame = &self.frames[depth];
            let columns = frame.scope.0.iter().filter(|column| match qualifier {
                [] => column.reach == Reach::Full,
                _ => column.reach != Reach::Synonym && column.belongs_to(qualifier),
            });
            let columns: Vec<_> = columns.map(|column| (Arc::clone(&column.name), column.id)).collect();
            if qualifier.is_empty() || (frame.is_visible() && !columns.is_empty()) {
                let read = |(name, id)| {
                    let id = if depth == innermost { id } else { self.read_outer(depth, id) };
                    (name, self.column(id))
                };
                return Ok(columns.into_iter().map(read).collect());
            }
        }
        match self.try_resolve(qualifier)? {
            Some(ref value @ Typed { data_type: arrow::datatypes::DataType::Struct(ref fields), .. }) => {
                let member = |name: &String| {
                    Ok((
                        name.as_str().into(),
                        self.field(value.clone(), &Identifier { text: name.clone(), quoted: true })?,
                    ))
                };
                fields.iter().map(|field| field.name()).map(member).collect()
            }
            _ => Err(self.unknown_relation(qualifier)),
        }
    }

    /// The item that `node` means, if it is a position in the list or the name of an item.
    pub fn item_named(&mut self, node: &ast::Expr, items: &[Item], clause: &str) -> Result<Option<usize>> {
        let fail = |binder: &mut Self, message: String, span: Span| {
            Err(binder.locate(Error::invalid(message), || span))
        };
        match node {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span }) => {
                match digits.parse::<usize>() {
                    Ok(number) if (1..=items.len()).contains(&number) => Ok(Some(number - 1)),
                    _ => {
                        let last = items.len();
                        fail(
                            self,
                            format!("{clause} {digits} is not a position in the select list, 1 to {last}"),
                            *span,
                        )
                    }
                }
            }
            ast::Expr::Identifier(name) => {
                let wanted = Identifier::from(name);
                let Some(position) = wanted.position_in(items.iter().map(|item| &item.name)) else {
                    return Ok(None);
                };
                let chosen = &items[position];
                if items
                    .iter()
                    .any(|other| other.name == chosen.name && other.value.expr != chosen.value.expr)
                {
                    let message = format!(
                        "{clause} `{}` is ambiguous: the select list has two of that name",
                        name.value
                    );
                    return fail(self, message, name.span);
                }
                Ok(Some(position))
            }
            _ => Ok(None),
        }
    }
}

fn position_among(listed: &[(Arc<str>, Typed)], name: &ast::Ident) -> Result<usize> {
    let names = listed.iter().map(|(name, _)| name);
    Identifier::from(name).position_in(names.clone()).ok_or_else(|| {
        Error::unknown_column(format!("unknown column `{}`{}", name.value, did_you_mean(&name.value, names)))
    })
}
