//! Tests of the program, as users run it.

mod access;
mod api;
mod erasure;
mod examples;
mod faults;
mod faulty_store;
mod file_list;
mod formats;
mod health;
mod import;
mod integrity;
mod jobs;
mod kafka;
mod kafka_delivery;
mod lookup;
mod maintenance;
mod roles;
mod server;
mod settings;
mod sink_opensearch;
mod sinks;
mod stream_columns;
mod stream_files;
mod streams;
mod support;
mod usage;
