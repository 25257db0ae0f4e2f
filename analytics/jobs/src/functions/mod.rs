//! The SQL functions that Tapline adds to DataFusion's, in this process and on a cluster.

mod adapter;
pub(crate) mod arithmetic;
pub(crate) mod bitmap;
mod counters;
mod histogram;
mod latest;
mod runs;
mod sum_by;
pub(crate) mod summarize;
mod varint;
pub(crate) mod windows;

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::prelude::SessionContext;

pub fn list_scalar_functions() -> Vec<Arc<ScalarUDF>> {
    let mut functions = vec![
        arithmetic::create_saturating_add(),
        bitmap::create_count_function(),
        histogram::create_count_function(),
        histogram::create_percentile_function(),
        windows::create_window_function(),
        windows::create_range_function(),
    ];
    functions.extend(arithmetic::list_checked_operators());
    functions.extend(crate::engine::address::list_address_functions());
    functions.into_iter().map(Arc::new).collect()
}

pub fn list_aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    let mut functions = vec![
        arithmetic::create_saturating_sum(),
        bitmap::create_union_function(),
        latest::create_function(),
        summarize::create_function(),
    ];
    functions.extend(histogram::list_aggregate_functions().into_iter().chain(sum_by::list_functions()));
    functions.into_iter().map(Arc::new).collect()
}

/// Adds all of the functions to `session`.
pub fn register(session: &SessionContext) {
    list_scalar_functions().into_iter().for_each(|function| session.register_udf(Arc::unwrap_or_clone(function)));
    list_aggregate_functions().into_iter().for_each(|function| session.register_udaf(Arc::unwrap_or_clone(function)));
}

#[cfg(test)]
mod tests;
