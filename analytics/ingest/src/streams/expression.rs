//! Columns that are SQL expressions. They are evaluated for many rows at once, and their results become cells.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::prelude::SessionContext;

use super::Stream;
use super::column::{Column, Value};
use super::column_builder::ColumnBuilder;
use super::decode::{Cells, DecodedRow, RowVisitor};
use super::inference::MemberInference;
use super::value::{CellContext, Rejection};

const MAX_BATCH_ROWS: usize = 1024;
/// Bounds the depth of an expression's tree, which is traversed recursively.
const MAX_SQL_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct Expression {
    column_index: usize,
    /// The indices of the columns that it reads, and their schema.
    input_indices: Vec<usize>,
    input_schema: SchemaRef,
    plan: Arc<dyn PhysicalExpr>,
}

impl Expression {
    /// Plans the column at `column_index`. It can read the columns at `visible_indices`.
    pub fn compile(sql: &str, columns: &mut [Column], column_index: usize, visible_indices: &[usize]) -> Result<Self> {
        ensure!(sql.len() <= MAX_SQL_BYTES, "`sql` is longer than {} KiB", MAX_SQL_BYTES >> 10);
        let build_schema = |indices: &[usize]| {
            DFSchema::try_from(Schema::new(indices.iter().map(|&index| columns[index].to_field()).collect::<Vec<_>>()))
        };
        let session = SessionContext::new();
        let expression = session.parse_sql_expr(sql, &build_schema(visible_indices)?)?;
        let is_variable = |node: &Expr| {
            Ok(matches!(node, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        };
        ensure!(!expression.exists(is_variable)?, "`sql` must depend only on its row, unlike now() and random()");
        let is_read = |index: &usize| expression.column_refs().iter().any(|read| read.name == columns[*index].name);
        let input_indices: Vec<_> = visible_indices.iter().copied().filter(is_read).collect();
        let schema = Arc::new(build_schema(&input_indices)?);
        // Some functions, such as coalesce, exist only as rewrites.
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
        let expression = simplifier.simplify(simplifier.coerce(expression, &schema)?)?;
        let plan = session.create_physical_expr(expression, &schema)?.transform_up(|node| {
            Ok(match node.downcast_ref::<BinaryExpr>() {
                Some(binary) => Transformed::yes(Arc::new(binary.clone().with_fail_on_overflow(true)) as _),
                None => Transformed::no(node),
            })
        })?;
        let (plan, input_schema) = (plan.data, schema.inner().clone());
        let result_type = plan.data_type(&input_schema)?;
        ensure!(!result_type.is_nested(), "`sql` must give one value, and gives {result_type}");
        columns[column_index].has_decimal_point = result_type.is_numeric();
        Ok(Self { column_index, input_indices, input_schema, plan })
    }

    /// Sets this column's cell in each of `rows`, or the row's error.
    fn evaluate(&self, stream: &Stream, inference: Option<MemberInference<'_>>, rows: &mut [&mut Cells]) -> Result<()> {
        let build_array = |&index: &usize| {
            let (column, mut builder) = (&stream.columns[index], ColumnBuilder::new(stream.columns[index].value_type));
            for cells in rows.iter_mut() {
                let context = CellContext::new(stream, index, cells, inference);
                match column.parse_cell(cells.get(index).or(column.default.as_deref()), &context) {
                    Ok(value) => builder.append_value(&value),
                    Err(rejection) => {
                        builder.append_value(&Value::Missing);
                        cells.error.get_or_insert(rejection);
                    }
                }
            }
            builder.finish()
        };
        let arrays = self.input_indices.iter().map(build_array).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let inputs = RecordBatch::try_new_with_options(self.input_schema.clone(), arrays, &options)?;
        self.evaluate_rows(&inputs, rows, &stream.columns[self.column_index].name);
        Ok(())
    }

    /// One row's error fails a whole batch, so a failed batch is bisected.
    fn evaluate_rows(&self, inputs: &RecordBatch, rows: &mut [&mut Cells], name: &str) {
        let mut evaluate = || {
            let results = self.plan.evaluate(inputs)?.into_array(rows.len())?;
            let (formatter, mut text) = (ArrayFormatter::try_new(&results, &FormatOptions::default())?, String::new());
            for (index, cells) in rows.iter_mut().enumerate() {
                text.clear();
                formatter.value(index).write(&mut text)?;
                cells.set_text(self.column_index, &text);
            }
            datafusion::error::Result::<()>::Ok(())
        };
        match (evaluate(), rows) {
            (Ok(()), _) | (_, []) => {}
            (Err(error), [cells]) => {
                let reason = format!("`{name}` cannot be computed: {:.200}", error.strip_backtrace());
                cells.error.get_or_insert(Rejection::from_unreadable(reason));
            }
            (Err(_), rows) => {
                let (left, right) = rows.split_at_mut(rows.len() / 2);
                self.evaluate_rows(&inputs.slice(0, left.len()), left, name);
                self.evaluate_rows(&inputs.slice(left.len(), right.len()), right, name);
            }
        }
    }
}

/// Delays rows until their expressions are evaluated. The rows of a stream without any pass through.
pub struct ExpressionBatch<'a> {
    stream: &'a Stream,
    inference: Option<MemberInference<'a>>,
    /// Each row's line, its range in `raw`, and its cells.
    rows: Vec<(u64, Range<usize>, Result<Cells, Rejection>)>,
    raw: Vec<u8>,
}

impl<'a> ExpressionBatch<'a> {
    pub fn new(stream: &'a Stream, inference: Option<MemberInference<'a>>) -> Self {
        Self { stream, inference, rows: Vec::new(), raw: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, row: DecodedRow<'_>, visit: &mut RowVisitor<'_>) -> Result<()> {
        if self.stream.expressions.is_empty() {
            return visit(row);
        }
        self.rows.push((row.line, self.raw.len()..self.raw.len() + row.raw.len(), row.cells.cloned()));
        self.raw.extend_from_slice(row.raw);
        if self.rows.len() < MAX_BATCH_ROWS { Ok(()) } else { self.flush(visit) }
    }

    pub fn flush(&mut self, visit: &mut RowVisitor<'_>) -> Result<()> {
        let (mut rows, raw) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.raw));
        let mut decoded: Vec<_> = rows.iter_mut().filter_map(|(.., cells)| cells.as_mut().ok()).collect();
        if !decoded.is_empty() {
            let mut expressions = self.stream.expressions.iter();
            expressions.try_for_each(|expression| expression.evaluate(self.stream, self.inference, &mut decoded))?;
        }
        rows.iter().try_for_each(|(line, range, cells)| {
            visit(DecodedRow { line: *line, raw: &raw[range.clone()], cells: cells.as_ref().map_err(Clone::clone) })
        })
    }
}
