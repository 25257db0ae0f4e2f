//! Implementing DataFusion's function traits once, for all of Tapline's functions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::{can_cast_types, filter};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, EmitTo, GroupsAccumulator, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// As a parameter's type, accepts an argument of any type as it is.
pub const ANY_TYPE: DataType = DataType::Null;

/// A function's name and parameters, which identify it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Declaration {
    name: &'static str,
    parameter_types: Vec<DataType>,
    signature: Signature,
}

impl Declaration {
    fn new(name: &'static str, parameter_types: &[DataType]) -> Self {
        let signature = Signature::user_defined(Volatility::Immutable);
        Self { name, parameter_types: parameter_types.into(), signature }
    }

    fn coerce_types(&self, argument_types: &[DataType]) -> Result<Vec<DataType>> {
        let Self { name, parameter_types, .. } = self;
        if argument_types.len() != parameter_types.len() {
            return plan_err!("{name} takes {} arguments, not {}", parameter_types.len(), argument_types.len());
        }
        let coerce = |(argument, parameter): (&DataType, &DataType)| match parameter {
            &ANY_TYPE => Ok(argument.clone()),
            _ if can_cast_types(argument, parameter) => Ok(parameter.clone()),
            _ => plan_err!("{name} takes {parameter}, not {argument}"),
        };
        argument_types.iter().zip(parameter_types).map(coerce).collect()
    }
}

/// `body` is not compared, because function pointers have no stable identity.
#[derive(Debug)]
struct Function<Body> {
    declaration: Declaration,
    body: Body,
}

impl<Body> PartialEq for Function<Body> {
    fn eq(&self, other: &Self) -> bool {
        self.declaration == other.declaration
    }
}

impl<Body> Eq for Function<Body> {}

impl<Body> Hash for Function<Body> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.declaration.name.hash(hasher);
    }
}

/// Receives the arguments and the number of rows.
type Invoke = fn(&[ColumnarValue], usize) -> Result<ArrayRef>;

pub fn create_scalar_function(
    name: &'static str,
    parameter_types: &[DataType],
    return_type: DataType,
    invoke: Invoke,
) -> ScalarUDF {
    Function { declaration: Declaration::new(name, parameter_types), body: (return_type, invoke) }.into()
}

impl ScalarUDFImpl for Function<(DataType, Invoke)> {
    fn name(&self) -> &str {
        self.declaration.name
    }

    fn signature(&self) -> &Signature {
        &self.declaration.signature
    }

    fn coerce_types(&self, argument_types: &[DataType]) -> Result<Vec<DataType>> {
        self.declaration.coerce_types(argument_types)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.body.0.clone())
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.body.1)(&arguments.args, arguments.number_rows).map(ColumnarValue::Array)
    }
}

/// The state of one aggregate for every group. `groups` has the group index of each row.
pub trait GroupStates: Send + Sync + 'static {
    /// Adds empty groups, up to `group_count`.
    fn resize(&mut self, group_count: usize);
    fn update(&mut self, arguments: &[ArrayRef], groups: &[usize]) -> Result<()>;
    /// Adds states that `emit` returned. By default they have the form of the arguments.
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        self.update(states, groups)
    }
    /// Removes groups, and returns their state. Its first column is the aggregate's result.
    fn emit(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>>;
    fn get_memory_size(&self) -> usize;
}

/// Maps the types of the arguments to those of the state.
type GetStateTypes = fn(&[DataType]) -> Result<Vec<DataType>>;
/// Receives the type of the result.
type CreateStates = fn(&DataType) -> Box<dyn GroupStates>;

pub fn create_aggregate_function(
    name: &'static str,
    parameter_types: &[DataType],
    get_state_types: GetStateTypes,
    create_states: CreateStates,
) -> AggregateUDF {
    Function { declaration: Declaration::new(name, parameter_types), body: (get_state_types, create_states) }.into()
}

impl Function<(GetStateTypes, CreateStates)> {
    fn create_adapter(&self, arguments: &AccumulatorArgs) -> Result<Box<Adapter>> {
        if arguments.is_distinct {
            return not_impl_err!("{} does not accept DISTINCT", self.declaration.name);
        }
        let (create_states, return_type) = (self.body.1, arguments.return_type().clone());
        Ok(Box::new(Adapter { states: create_states(&return_type), create_states, return_type }))
    }
}

impl AggregateUDFImpl for Function<(GetStateTypes, CreateStates)> {
    fn name(&self) -> &str {
        self.declaration.name
    }

    fn signature(&self) -> &Signature {
        &self.declaration.signature
    }

    fn coerce_types(&self, argument_types: &[DataType]) -> Result<Vec<DataType>> {
        self.declaration.coerce_types(argument_types)
    }

    fn return_type(&self, argument_types: &[DataType]) -> Result<DataType> {
        Ok((self.body.0)(argument_types)?.swap_remove(0))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let argument_types: Vec<_> = arguments.input_fields.iter().map(|field| field.data_type().clone()).collect();
        let to_field = |(index, data_type): (usize, DataType)| {
            Arc::new(Field::new(format_state_name(arguments.name, &index.to_string()), data_type, true))
        };
        Ok((self.body.0)(&argument_types)?.into_iter().enumerate().map(to_field).collect())
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.create_adapter(&arguments)?)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.create_adapter(&arguments)?)
    }
}

struct Adapter {
    states: Box<dyn GroupStates>,
    create_states: CreateStates,
    return_type: DataType,
}

impl fmt::Debug for Adapter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Adapter").field("return_type", &self.return_type).finish_non_exhaustive()
    }
}

fn update_selected_rows(
    states: &mut dyn GroupStates,
    arguments: &[ArrayRef],
    groups: &[usize],
    selection: Option<&BooleanArray>,
) -> Result<()> {
    let Some(selection) = selection.filter(|selection| selection.true_count() < groups.len()) else {
        return states.update(arguments, groups);
    };
    let arguments = arguments.iter().map(|argument| filter(argument, selection)).collect::<Result<Vec<_>, _>>()?;
    let selected_groups = groups.iter().zip(selection).filter(|(_, is_selected)| *is_selected == Some(true));
    states.update(&arguments, &selected_groups.map(|(&group, _)| group).collect::<Vec<_>>())
}

impl GroupsAccumulator for Adapter {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        selection: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.states.resize(group_count);
        update_selected_rows(&mut *self.states, arguments, groups, selection)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.states.resize(group_count);
        self.states.merge(states, groups)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.states.emit(emit_to)?.swap_remove(0))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.states.emit(emit_to)
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], selection: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut states, groups) = ((self.create_states)(&self.return_type), Vec::from_iter(0..arguments[0].len()));
        states.resize(groups.len());
        update_selected_rows(&mut *states, arguments, &groups, selection)?;
        states.emit(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.states.get_memory_size()
    }
}

/// An aggregate without `GROUP BY` has one group.
impl Accumulator for Adapter {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, arguments, &vec![0; arguments[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(Accumulator::state(self)?.swap_remove(0))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.states.resize(1);
        let state = self.states.emit(EmitTo::All)?;
        // A window function continues to accumulate after each result.
        Accumulator::merge_batch(self, &state)?;
        state.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn size(&self) -> usize {
        self.states.get_memory_size()
    }
}
