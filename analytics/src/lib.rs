//! An archive of records, cascading SQL jobs over it, and exact usage statistics.
//!
//! The ingest crate appends to the tables of a store. The [`pipeline`] runs jobs, mirrors tables to sinks, and
//! maintains the store. All state is in the store, and commits with the rows that it describes.

pub mod cli;
mod cpu_times;
pub mod demo;
pub mod pipeline;
mod progress_bar;
pub mod retention;
