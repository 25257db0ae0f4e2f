//! Integer sums and arithmetic that do not wrap, as DataFusion's do. `sum` is given 128-bit decimals.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Aggregate, BinaryExpr, ExprSchemable, LogicalPlan, Projection, Window};
use datafusion::prelude::{DataFrame, Expr, cast, lit, when};

use crate::functions::arithmetic::find_checked_operator;

/// Holds every 64-bit integer. Its sum has 10 more digits.
const WIDE_TYPE: DataType = DataType::Decimal128(20, 0);

/// What a sum does whose value is outside the range of its type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SumOverflow {
    Fail,
    /// Clamps to the range of `BIGINT`.
    Saturate,
}

/// Rewrites each `sum` of integers in `rows` so that it cannot wrap, and with [`SumOverflow::Fail`] also `+`, `-` and
/// `*`. Column names and types stay the same.
pub fn check_sums(rows: DataFrame, overflow: SumOverflow) -> Result<DataFrame> {
    let (state, mut plan) = rows.into_parts();
    if overflow == SumOverflow::Fail {
        plan = plan.transform_up_with_subqueries(check_operators)?.data;
    }
    let plan = plan.transform_up_with_subqueries(|node| rewrite_node(node, overflow))?.data;
    Ok(DataFrame::new(state, plan))
}

fn check_operators(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let is_integer = |operand: &Expr| operand.get_type(&schema).is_ok_and(|data_type| data_type.is_integer());
    let check_operator = |expression: Expr| match expression {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let Some(function) = find_checked_operator(op).filter(|_| is_integer(&right) && is_integer(&left)) =>
        {
            Ok(Transformed::yes(function.call(vec![*left, *right])))
        }
        other => Ok(Transformed::no(other)),
    };
    node.map_expressions(|expression| {
        let name = names.save(&expression);
        Ok(expression.transform_up(check_operator)?.update_data(|checked| name.restore(checked)))
    })
}

fn rewrite_node(node: LogicalPlan, overflow: SumOverflow) -> Result<Transformed<LogicalPlan>> {
    let (input, functions) = match &node {
        LogicalPlan::Aggregate(aggregate) => (&aggregate.input, &aggregate.aggr_expr),
        LogicalPlan::Window(window) => (&window.input, &window.window_expr),
        _ => return Ok(Transformed::no(node)),
    };
    // The functions' results are the node's last columns.
    let mut columns: Vec<_> = node.schema().columns().into_iter().map(Expr::Column).collect();
    let (first_index, mut widened) = (columns.len() - functions.len(), functions.clone());
    for (index, function) in (first_index..).zip(&mut widened) {
        if widen_sum(function, input.schema()) {
            let field = node.schema().field(index);
            *function = function.clone().unalias().alias(field.name());
            columns[index] = narrow_sum(columns[index].clone(), field.data_type(), overflow)?.alias(field.name());
        }
    }
    let widened_node = match &node {
        _ if widened == *functions => return Ok(Transformed::no(node)),
        LogicalPlan::Aggregate(aggregate) => {
            LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), aggregate.group_expr.clone(), widened)?)
        }
        _ => LogicalPlan::Window(Window::try_new(widened, input.clone())?),
    };
    // The analyser removes this column from an aggregate's output when it resolves `grouping()`.
    columns.retain(|column| !matches!(column, Expr::Column(column) if column.name == Aggregate::INTERNAL_GROUPING_ID));
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, widened_node.into())?)))
}

/// Casts the argument of `function` to [`WIDE_TYPE`] if it is a sum of integers, and returns whether it is.
fn widen_sum(function: &mut Expr, schema: &DFSchema) -> bool {
    let arguments = match function {
        Expr::Alias(alias) => return widen_sum(&mut alias.expr, schema),
        Expr::AggregateFunction(aggregate) if aggregate.func.name() == "sum" => &mut aggregate.params.args,
        Expr::WindowFunction(window) if window.fun.name() == "sum" => &mut window.params.args,
        _ => return false,
    };
    match &mut arguments[..] {
        [argument] if argument.get_type(schema).is_ok_and(|data_type| data_type.is_integer()) => {
            *argument = cast(argument.clone(), WIDE_TYPE);
            true
        }
        _ => false,
    }
}

fn narrow_sum(sum: Expr, data_type: &DataType, overflow: SumOverflow) -> Result<Expr> {
    if overflow == SumOverflow::Fail {
        return Ok(cast(sum, data_type.clone()));
    }
    let [min, max] = [i64::MIN, i64::MAX].map(|limit| lit(ScalarValue::Decimal128(Some(limit.into()), 30, 0)));
    let clamped = when(sum.clone().gt(max.clone()), max).when(sum.clone().lt(min.clone()), min).otherwise(sum)?;
    Ok(cast(clamped, data_type.clone()))
}
