//! A Ballista cluster over the shared store: its scheduler, its executors, and sessions on it.

mod listener;
mod planner;

use std::any::Any;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use ballista::prelude::SessionContextExt;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::extension::SessionConfigExt;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, not_impl_err};
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Extension, LogicalPlan};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use tapline_analytics_store::{Scan, Store};

use crate::functions;
use crate::peer::TrustedUsers;

/// With pushed tasks, Ballista would open a further port on each executor, whose clients cannot be checked.
const SCHEDULING_POLICY: TaskSchedulingPolicy = TaskSchedulingPolicy::PullStaged;

fn add_functions(state: SessionState) -> SessionState {
    let session = SessionContext::new_with_state(state);
    functions::register(&session);
    session.state()
}

pub async fn create_session(store: &Store, scheduler: &str, partitions: usize) -> Result<SessionContext> {
    let config = SessionConfig::new_with_ballista()
        .with_target_partitions(partitions.max(2))
        .with_information_schema(true)
        .with_ballista_grpc_client_max_message_size(listener::MAX_MESSAGE_BYTES)
        .with_ballista_logical_extension_codec(Arc::new(ScanCodec));
    let state = SessionStateBuilder::new().with_default_features().with_config(config);
    let state = state.with_runtime_env(store.resources.runtime.clone()).build();
    let state = SessionContext::remote_with_state(&format!("df://{scheduler}"), state).await?.state();
    let (planner, id) =
        (Arc::new(planner::LocalUnionPlanner(state.query_planner().clone())), state.session_id().to_owned());
    let state = SessionStateBuilder::new_from_existing(state).with_session_id(id).with_query_planner(planner);
    Ok(SessionContext::new_with_state(add_functions(state.build())))
}

/// Serves until the process ends. `advertise` is the name by which executors reach it.
pub async fn run_scheduler(store: &Store, listen: SocketAddr, advertise: String) -> Result<()> {
    let runtime = store.resources.runtime.clone();
    let config = SchedulerConfig {
        bind_host: listen.ip().to_string(),
        bind_port: listen.port(),
        external_host: advertise,
        scheduling_policy: SCHEDULING_POLICY,
        executor_timeout_seconds: 30,
        expire_dead_executor_interval_seconds: 5,
        finished_job_data_clean_up_interval_seconds: 300,
        finished_job_state_clean_up_interval_seconds: 600,
        override_logical_codec: Some(Arc::new(ScanCodec)),
        override_session_builder: Some(Arc::new(move |config| {
            let state = SessionStateBuilder::new_from_existing(ballista_core::utils::default_session_builder(config)?);
            Ok(add_functions(state.with_runtime_env(runtime.clone()).build()))
        })),
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_from_config(&config).await?;
    config.validate()?;
    let scheduler = create_scheduler(cluster, Arc::new(config)).await?;
    tracing::info!("scheduling on {listen}");
    let result = listener::serve_scheduler(scheduler, listen, TrustedUsers::new(Some(store))).await;
    result.with_context(|| format!("cannot schedule on {listen}"))
}

/// Works for `scheduler` until the process ends.
pub async fn run_executor(
    store: &Store,
    scheduler: &str,
    listen: SocketAddr,
    advertise: String,
    memory: u64,
) -> Result<()> {
    let (host, port) = scheduler.rsplit_once(':').context("write the scheduler as HOST:PORT")?;
    let (runtime, work_directory) = (store.resources.runtime.clone(), tempfile::tempdir()?);
    let config = ExecutorProcessConfig {
        bind_host: match listen.ip() {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        },
        port: listen.port(),
        task_scheduling_policy: SCHEDULING_POLICY,
        override_arrow_flight_service: Some(listener::build_flight_provider(TrustedUsers::new(Some(store)))),
        external_host: Some(advertise),
        scheduler_host: host.into(),
        scheduler_port: port.parse().context("write the scheduler as HOST:PORT")?,
        scheduler_connect_timeout_seconds: u16::MAX,
        executor_heartbeat_interval_seconds: 5,
        work_dir: Some(work_directory.path().display().to_string()),
        override_function_registry: Some(Arc::new(BallistaFunctionRegistry::from(&add_functions(
            SessionContext::new().state(),
        )))),
        memory_pool_size: Some(memory / 2),
        override_logical_codec: Some(Arc::new(ScanCodec)),
        override_runtime_producer: Some(Arc::new(move |_| Ok(runtime.clone()))),
        ..ExecutorProcessConfig::default()
    };
    tracing::info!("executing for {scheduler} on {listen}");
    start_executor_process(Arc::new(config)).await.with_context(|| format!("cannot execute for {scheduler}"))
}

/// Sends the scheduler the exact files of the snapshot that a query was planned on.
#[derive(Debug)]
struct ScanCodec;

impl LogicalExtensionCodec for ScanCodec {
    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> DataFusionResult<Extension> {
        not_impl_err!("a plan with extensions cannot run on the cluster")
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> DataFusionResult<()> {
        not_impl_err!("a plan with extensions cannot run on the cluster")
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> DataFusionResult<Arc<dyn TableProvider>> {
        Ok(Arc::new(serde_json::from_slice::<Scan>(bytes).map_err(|error| DataFusionError::External(error.into()))?))
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        out: &mut Vec<u8>,
    ) -> DataFusionResult<()> {
        let Some(scan) = (&*table as &dyn Any).downcast_ref::<Scan>() else {
            return not_impl_err!("{name} cannot be read on the cluster");
        };
        serde_json::to_writer(out, scan).map_err(|error| DataFusionError::External(error.into()))
    }
}
