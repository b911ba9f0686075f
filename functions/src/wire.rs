//! Expressions and schemas as bytes.
//!
//! Protobuf decoders refuse messages nested more than 100 deep, which a long CASE or sum passes. So an
//! expression travels as a list of shallow pieces, the root last, with a placeholder where each was cut out.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, placeholder};
use datafusion_proto::logical_plan::DefaultLogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_exprs;
use datafusion_proto::protobuf;
use linn_common::{Error, Result};
use prost::Message;

use crate::registry;

/// One level of an expression takes up to three of protobuf, and a literal's type takes some more.
const PIECE_DEPTH: usize = 16;
/// Starts the name of a cut. No parameter of a statement can be named so.
const CUT: &str = "#";

pub fn encode_expr(expr: &Expr) -> Result<Vec<u8>> {
    let mut pieces = Vec::new();
    let root = cut(expr.clone(), 0, &mut pieces)?;
    pieces.push(root);
    let expr = serialize_exprs(&pieces, &DefaultLogicalExtensionCodec {})
        .map_err(|error| Error::unsupported(format!("an expression cannot be sent to executors: {error}")))?;
    Ok(protobuf::LogicalExprList { expr }.encode_to_vec())
}

fn cut(expr: Expr, depth: usize, pieces: &mut Vec<Expr>) -> Result<Expr> {
    let too_deep = depth == PIECE_DEPTH;
    let below = if too_deep { 1 } else { depth + 1 };
    let expr = expr.map_children(|child| Ok(Transformed::yes(cut(child, below, pieces)?)))?.data;
    if !too_deep {
        return Ok(expr);
    }
    pieces.push(expr);
    Ok(placeholder(format!("{CUT}{}", pieces.len() - 1)))
}

pub fn decode_expr(bytes: &[u8]) -> Result<Expr> {
    let list = protobuf::LogicalExprList::decode(bytes).map_err(damaged)?;
    let mut pieces: Vec<Option<Expr>> = Vec::with_capacity(list.expr.len());
    for node in &list.expr {
        let piece =
            parse_expr(node, registry().task_context(), &DefaultLogicalExtensionCodec {}).map_err(damaged)?;
        let whole = if pieces.is_empty() { piece } else { rejoin(piece, &mut pieces)? };
        pieces.push(Some(whole));
    }
    pieces.pop().flatten().ok_or_else(|| damaged("it is empty"))
}

fn rejoin(piece: Expr, earlier: &mut [Option<Expr>]) -> Result<Expr> {
    let whole = piece.transform_up(|node| {
        let Expr::Placeholder(placeholder) = &node else { return Ok(Transformed::no(node)) };
        let Some(number) = placeholder.id.strip_prefix(CUT) else { return Ok(Transformed::no(node)) };
        let part = number.parse().ok().and_then(|index: usize| earlier.get_mut(index)?.take());
        Ok(Transformed::yes(part.ok_or_else(|| damaged("a piece is missing"))?))
    })?;
    Ok(whole.data)
}

pub fn encode_schema(schema: &Schema) -> Result<Vec<u8>> {
    let message = protobuf::Schema::try_from(schema)
        .map_err(|error| Error::unsupported(format!("a type cannot be sent to executors: {error}")))?;
    Ok(message.encode_to_vec())
}

pub fn decode_schema(bytes: &[u8]) -> Result<SchemaRef> {
    let message = protobuf::Schema::decode(bytes).map_err(damaged)?;
    Ok(Arc::new(Schema::try_from(&message).map_err(damaged)?))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("cannot decode a part of the plan: {cause}"))
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field};
    use datafusion::execution::FunctionRegistry;
    use datafusion::logical_expr::{col, lit, when};

    use super::*;

    #[test]
    fn an_expression_of_any_depth_comes_back_the_same() {
        for depth in [0, 7, 8, 9, 60] {
            let nest = |inner: Expr, level: i32| when(col("a").eq(lit(level)), lit(1) - inner).end().unwrap();
            let expr = (0..depth).fold(col("a"), nest);
            assert_eq!(decode_expr(&encode_expr(&expr).unwrap()).unwrap(), expr);
        }
    }

    #[test]
    fn a_decoded_sum_is_the_one_that_never_wraps() {
        let sum = registry().udaf("sum").unwrap().call(vec![col("a")]);
        assert_eq!(decode_expr(&encode_expr(&sum).unwrap()).unwrap(), sum);
    }

    #[test]
    fn a_schema_comes_back_the_same() {
        let schema = Schema::new(vec![Field::new("a", DataType::Decimal128(9, 2), true)]);
        assert_eq!(*decode_schema(&encode_schema(&schema).unwrap()).unwrap(), schema);
    }

    #[test]
    fn damaged_bytes_are_an_error() {
        assert!(decode_expr(&[]).unwrap_err().message.contains("cannot decode"));
        assert!(decode_expr(&[0xff, 0xff]).unwrap_err().message.contains("cannot decode"));
    }
}
