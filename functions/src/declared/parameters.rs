//! What a declared function takes, and the types in which its code receives that.

use std::hash::{Hash, Hasher};

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{DocSection, Documentation, Signature, Volatility};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// Any number or a boolean, as a double.
    Number,
    /// One such, or an array of them.
    Numbers,
    /// As a bigint.
    Integer,
    /// As an array of bigints.
    Integers,
    /// The name of a group: a boolean, a bigint or a string view.
    Label,
    /// As a string view.
    Text,
    /// As a binary view, which a join can repeat without copying its bytes.
    Binary,
}

impl Kind {
    /// `None` if a value of the type `given` will not do.
    fn received_as(self, given: &DataType) -> Option<DataType> {
        let list_of = |kind: Self, item| Some(DataType::new_list(kind.received_as(item)?, true));
        let is_null = given.is_null();
        match (self, given) {
            (_, DataType::Dictionary(_, values)) => self.received_as(values),
            (Self::Numbers, DataType::List(item) | DataType::LargeList(item)) => {
                list_of(Self::Number, item.data_type())
            }
            (Self::Integers, DataType::List(item) | DataType::LargeList(item)) => {
                list_of(Self::Integer, item.data_type())
            }
            (Self::Integers, DataType::Null) => list_of(Self::Integer, given),
            (Self::Number | Self::Numbers, _) if given.is_numeric() || is_null => Some(DataType::Float64),
            (Self::Number | Self::Numbers, DataType::Boolean) => Some(DataType::Float64),
            (Self::Label, DataType::Boolean) => Some(DataType::Boolean),
            (Self::Integer | Self::Label, _) if given.is_integer() || is_null => Some(DataType::Int64),
            (Self::Text | Self::Label, _) if given.is_string() || is_null => Some(DataType::Utf8View),
            (Self::Binary, _) if given.is_binary() || is_null => Some(DataType::BinaryView),
            _ => None,
        }
    }
}

/// A function's name and parameters. Names are unique, so the name alone tells two functions apart.
#[derive(Debug)]
pub(crate) struct Parameters {
    pub(super) name: &'static str,
    pub(super) list: Vec<(&'static str, Kind)>,
    required: usize,
    pub(super) signature: Signature,
    pub(super) manual: Documentation,
}

impl Parameters {
    pub fn new(
        name: &'static str,
        required: &[(&'static str, Kind)],
        optional: &[(&'static str, Kind)],
    ) -> Self {
        let names: Vec<_> = required.iter().map(|(name, _)| *name).collect();
        let rest: String = optional.iter().map(|(name, _)| format!(" [, {name}")).collect();
        let usage = format!("{name}({}{rest}{})", names.join(", "), "]".repeat(optional.len()));
        Self {
            name,
            list: [required, optional].concat(),
            required: required.len(),
            signature: Signature::user_defined(Volatility::Immutable),
            manual: Documentation::builder(DocSection::default(), name, usage).build(),
        }
    }

    pub(super) fn coerce(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let types = given.iter().zip(&self.list).map(|(given, (_, kind))| kind.received_as(given));
        match types.collect::<Option<Vec<_>>>() {
            Some(types) if (self.required..=self.list.len()).contains(&given.len()) => Ok(types),
            _ => plan_err!("the function is called as {}", self.manual.syntax_example),
        }
    }
}

impl PartialEq for Parameters {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Parameters {}

impl Hash for Parameters {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}
