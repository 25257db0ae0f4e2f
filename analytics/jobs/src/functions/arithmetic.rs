//! Integer arithmetic that does not wrap.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Int64Array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, EmitTo, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

use super::adapter::{GroupStates, create_aggregate_function, create_scalar_function};

const CHECKED_OPERATORS: [(Operator, &str); 3] =
    [(Operator::Plus, "checked_add"), (Operator::Minus, "checked_subtract"), (Operator::Multiply, "checked_multiply")];

/// The function that computes `operator` and fails on overflow, if the operator can wrap.
pub fn find_checked_operator(operator: Operator) -> Option<ScalarUDF> {
    let (_, name) = CHECKED_OPERATORS.into_iter().find(|&(other, _)| other == operator)?;
    Some(CheckedOperator { name, operator, signature: Signature::user_defined(Volatility::Immutable) }.into())
}

pub fn list_checked_operators() -> impl Iterator<Item = ScalarUDF> {
    CHECKED_OPERATORS.into_iter().filter_map(|(operator, _)| find_checked_operator(operator))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedOperator {
    name: &'static str,
    operator: Operator,
    signature: Signature,
}

impl CheckedOperator {
    fn create_coercer<'a>(&'a self, argument_types: &'a [DataType]) -> Result<BinaryTypeCoercer<'a>> {
        let [left, right] = datafusion::common::utils::take_function_args(self.name, argument_types)?;
        Ok(BinaryTypeCoercer::new(left, &self.operator, right))
    }
}

impl ScalarUDFImpl for CheckedOperator {
    fn name(&self) -> &str {
        self.name
    }

    /// The name that the operator's column has, so that references to it stay valid.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names: Vec<_> = arguments.iter().map(|argument| argument.schema_name().to_string()).collect();
        Ok(names.join(&format!(" {} ", self.operator)))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, argument_types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(<[DataType; 2]>::from(self.create_coercer(argument_types)?.get_input_types()?).into())
    }

    fn return_type(&self, argument_types: &[DataType]) -> Result<DataType> {
        self.create_coercer(argument_types)?.get_result_type()
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let argument_types: Vec<_> = arguments.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = arguments.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name, self.return_type(&argument_types)?, is_nullable)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = ColumnarValue::values_to_arrays(&arguments.args)?;
        let (left, right): (&dyn Datum, &dyn Datum) = (&operands[0], &operands[1]);
        let result = match self.operator {
            Operator::Plus => numeric::add(left, right),
            Operator::Minus => numeric::sub(left, right),
            _ => numeric::mul(left, right),
        };
        Ok(ColumnarValue::Array(result?))
    }
}

/// `saturating_add(BIGINT, BIGINT)`, in which null counts as 0.
pub fn create_saturating_add() -> ScalarUDF {
    let parameter_types = [DataType::Int64, DataType::Int64];
    create_scalar_function("saturating_add", &parameter_types, DataType::Int64, |arguments, row_count| {
        let (left, right) = (arguments[0].to_array(row_count)?, arguments[1].to_array(row_count)?);
        let rows = left.as_primitive::<Int64Type>().iter().zip(right.as_primitive::<Int64Type>());
        let sums = rows.map(|(left, right)| left.unwrap_or(0).saturating_add(right.unwrap_or(0)));
        Ok(Arc::new(Int64Array::from_iter_values(sums)))
    })
}

/// `saturating_sum(BIGINT)`: a sum of counts that stops at the limit of `BIGINT`, and is 0 without values.
pub fn create_saturating_sum() -> AggregateUDF {
    let create_states = |_: &_| Box::new(SaturatingSums::default()) as _;
    create_aggregate_function("saturating_sum", &[DataType::Int64], |_| Ok(vec![DataType::Int64]), create_states)
}

#[derive(Default)]
struct SaturatingSums(Vec<i64>);

impl GroupStates for SaturatingSums {
    fn resize(&mut self, group_count: usize) {
        self.0.resize(group_count, 0);
    }

    fn update(&mut self, arguments: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let counts = arguments[0].as_primitive::<Int64Type>();
        let mut add = |row: usize| self.0[groups[row]] = self.0[groups[row]].saturating_add(counts.value(row));
        match arguments[0].nulls() {
            Some(nulls) => nulls.valid_indices().for_each(&mut add),
            None => (0..groups.len()).for_each(&mut add),
        }
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(Int64Array::from(emit_to.take_needed(&mut self.0)))])
    }

    fn get_memory_size(&self) -> usize {
        self.0.capacity() * size_of::<i64>()
    }
}
