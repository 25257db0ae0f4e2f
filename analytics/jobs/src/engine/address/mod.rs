//! Comparing address columns as addresses.
//!
//! Tables hold each address in one spelling. So equality stays a comparison of text, with the other side normalised,
//! and prunes as before. Order needs a sort key, and a range gets a further condition on the text for pruning.

mod functions;

use std::any::Any;
use std::net::IpAddr;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{Between, BinaryExpr, Distinct, ExprSchemable, LogicalPlan, Operator, binary_expr};
use datafusion::prelude::{DataFrame, Expr, cast, lit};
use tapline_analytics_store::Scan;
use tapline_text::{parse_address, parse_address_range};

pub use self::functions::list_address_functions;
use self::functions::{Operation, encode_sort_key};

/// Rewrites the comparisons and the sorting of address columns in `rows`. Column names and types stay the same.
pub fn rewrite_address_comparisons(rows: DataFrame) -> Result<DataFrame> {
    let (state, plan) = rows.into_parts();
    Ok(DataFrame::new(state, plan.transform_up_with_subqueries(rewrite_node)?.data))
}

/// The names of the columns of `plan` that hold addresses.
pub fn list_address_columns(plan: &LogicalPlan) -> Vec<String> {
    let fields = plan.schema().fields().iter().enumerate();
    fields.filter(|&(index, _)| is_address_column(plan, index)).map(|(_, field)| field.name().clone()).collect()
}

/// Follows the column at `index` of `plan` to the table that it comes from.
fn is_address_column(plan: &LogicalPlan, index: usize) -> bool {
    let Some(field) = plan.schema().fields().get(index).filter(|field| field.data_type().is_string()) else {
        return false;
    };
    let inputs = plan.inputs();
    match plan {
        LogicalPlan::TableScan(scan) => match scan.source.get_logical_plan() {
            Some(view) => list_address_columns(&view).contains(field.name()),
            None => source_as_provider(&scan.source).is_ok_and(|table| {
                (&*table as &dyn Any).downcast_ref::<Scan>().is_some_and(|scan| scan.layout().is_address(field.name()))
            }),
        },
        LogicalPlan::Projection(projection) => is_address(&projection.expr[index], &inputs),
        LogicalPlan::Distinct(Distinct::On(distinct)) => is_address(&distinct.select_expr[index], &inputs),
        LogicalPlan::Aggregate(aggregate) => {
            let keys = datafusion::logical_expr::utils::grouping_set_to_exprlist(&aggregate.group_expr);
            keys.is_ok_and(|keys| keys.get(index).is_some_and(|key| is_address(key, &inputs)))
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            inputs.iter().all(|input| is_address_column(input, index))
        }
        _ => is_address(&Expr::Column(plan.schema().qualified_field(index).into()), &inputs),
    }
}

fn is_address(expression: &Expr, inputs: &[&LogicalPlan]) -> bool {
    match expression {
        Expr::Alias(alias) => is_address(&alias.expr, inputs),
        Expr::Column(column) => inputs.iter().any(|input| {
            input.schema().maybe_index_of_column(column).is_some_and(|index| is_address_column(input, index))
        }),
        Expr::ScalarFunction(call) if call.name() == "coalesce" => {
            call.args.iter().all(|argument| is_address(argument, inputs))
        }
        Expr::ScalarFunction(call) => call.name() == Operation::Normalize.name(),
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, result)| result);
            results.chain(&case.else_expr).all(|result| is_address(result, inputs))
        }
        _ => false,
    }
}

fn get_text(expression: &Expr) -> Option<&str> {
    expression.as_literal()?.try_as_str()?
}

fn call_function(operation: Operation, argument: &Expr) -> Expr {
    operation.create_function().call(vec![cast(argument.clone(), DataType::Utf8View)])
}

fn build_sort_key(expression: &Expr) -> Result<Expr> {
    match get_text(expression).map(|text| (text, parse_address(text))) {
        Some((_, Some(address))) => Ok(lit(ScalarValue::Binary(Some(encode_sort_key(address).into())))),
        Some((text, None)) => plan_err!("{text:?} is compared with an address column, and is not an IP address"),
        None => Ok(call_function(Operation::SortKey, expression)),
    }
}

/// A condition on the text of `column` that holds for every address from `first` to `last`.
fn build_prefix_filter(column: &Expr, first: IpAddr, last: IpAddr) -> Option<Expr> {
    let prefix: String = match (first, last) {
        (IpAddr::V4(first), IpAddr::V4(last)) => {
            let octets = first.octets().into_iter().zip(last.octets()).take(3);
            octets.take_while(|(first, last)| first == last).map(|(octet, _)| format!("{octet}.")).collect()
        }
        (IpAddr::V6(first), IpAddr::V6(last)) => {
            // A group of zeros may be elided.
            let groups = first.segments().into_iter().zip(last.segments()).take(7);
            groups
                .take_while(|&(first, last)| first == last && first != 0)
                .map(|(group, _)| format!("{group:x}:"))
                .collect()
        }
        _ => return None,
    };
    let has_prefix = column.clone().gt_eq(lit(&prefix)).and(column.clone().lt(lit(format!("{prefix}~"))));
    (!prefix.is_empty() && matches!(column, Expr::Column(_))).then_some(has_prefix)
}

/// The prefix filters that the conjuncts of `predicate` imply.
fn list_prefix_filters(predicate: &Expr, inputs: &[&LogicalPlan]) -> Vec<Expr> {
    let (mut lower_bounds, mut upper_bounds) = (Vec::new(), Vec::new());
    let parse_bound = |bound: &Expr| parse_address(get_text(bound)?);
    for conjunct in split_conjunction(predicate) {
        let (column, first, last) = match conjunct {
            Expr::Between(Between { expr, negated: false, low, high }) => {
                (&**expr, parse_bound(low), parse_bound(high))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq, right }) => {
                (&**left, parse_bound(right), None)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => {
                (&**left, None, parse_bound(right))
            }
            Expr::ScalarFunction(call) if call.name() == Operation::InNetwork.name() && call.args.len() == 2 => {
                let range = get_text(&call.args[1]).and_then(parse_address_range);
                let (first, last) = range.map(std::ops::RangeInclusive::into_inner).unzip();
                (&call.args[0], first, last)
            }
            _ => continue,
        };
        lower_bounds.extend(first.filter(|_| is_address(column, inputs)).map(|first| (column, first)));
        upper_bounds.extend(last.map(|last| (column, last)));
    }
    let build_filter = |(column, first): (&Expr, IpAddr)| {
        build_prefix_filter(column, first, upper_bounds.iter().find(|(other, _)| *other == column)?.1)
    };
    lower_bounds.into_iter().filter_map(build_filter).collect()
}

fn rewrite_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let original = node.clone();
    let inputs = original.inputs();
    let (schema, name_preserver) = (merge_schema(&inputs), NamePreserver::new(&node));
    let is_text = |expression: &Expr| expression.get_type(&schema).is_ok_and(|data_type| data_type.is_string());
    let normalize = |expression: &Expr| match get_text(expression) {
        Some(text) => parse_address(text).map_or(expression.clone(), |address| lit(address.to_string())),
        None if is_text(expression) && !is_address(expression, &inputs) => {
            call_function(Operation::Normalize, expression)
        }
        None => expression.clone(),
    };
    let has_address = |operands: &[&Expr]| operands.iter().any(|operand| is_address(operand, &inputs));
    let rewrite_comparison = |expression: Expr| {
        use Operator::*;
        Ok(Transformed::yes(match &expression {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom),
                right,
            }) if has_address(&[left, right]) => binary_expr(normalize(left), *op, normalize(right)),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Lt | LtEq | Gt | GtEq), right })
                if has_address(&[left, right]) =>
            {
                binary_expr(build_sort_key(left)?, *op, build_sort_key(right)?)
            }
            Expr::Between(Between { expr, negated, low, high }) if has_address(&[expr, low, high]) => {
                let [expr, low, high] = [expr, low, high].map(|operand| build_sort_key(operand).map(Box::new));
                Expr::Between(Between::new(expr?, *negated, low?, high?))
            }
            Expr::InList(InList { expr, list, negated }) if has_address(&[expr]) => {
                expr.clone().in_list(list.iter().map(normalize).collect(), *negated)
            }
            _ => return Ok(Transformed::no(expression)),
        }))
    };
    node.map_expressions(|expression| {
        let name = name_preserver.save(&expression);
        let filters = match &original {
            LogicalPlan::Sort(_) if has_address(&[&expression]) => {
                return build_sort_key(&expression).map(Transformed::yes);
            }
            LogicalPlan::Filter(_) => list_prefix_filters(&expression, &inputs),
            _ => Vec::new(),
        };
        let rewritten = expression.transform_up(rewrite_comparison)?;
        let is_transformed = rewritten.transformed || !filters.is_empty();
        let expression = name.restore(filters.into_iter().fold(rewritten.data, Expr::and));
        Ok(Transformed::new_transformed(expression, is_transformed))
    })
}
