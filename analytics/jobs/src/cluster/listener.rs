//! The cluster's gRPC listeners. Ballista has no authentication and its clients can read the store, so connections
//! over loopback are accepted only from the users who can read it anyway.

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::{GrpcServerConfig, create_grpc_server, create_grpc_server_incoming};
use ballista_executor::ArrowFlightServerProvider;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::{Stream, TryStreamExt};
use tokio::net::TcpStream;

use crate::peer::TrustedUsers;

/// A row cannot be split across messages, and one row of `summarize` covers millions of records.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

fn accept_connections(
    address: SocketAddr,
    config: &GrpcServerConfig,
    trusted_users: TrustedUsers,
) -> Result<impl Stream<Item = io::Result<TcpStream>> + use<>> {
    Ok(create_grpc_server_incoming(address, config)?.try_filter(move |stream| {
        let is_remote = stream.local_addr().is_ok_and(|address| !address.ip().to_canonical().is_loopback());
        let is_allowed = is_remote || trusted_users.is_trusted_peer(stream);
        if !is_allowed {
            tracing::warn!("refused a connection to {address} from a local user who does not own the store");
        }
        ready(is_allowed)
    }))
}

pub async fn serve_scheduler(
    scheduler: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    address: SocketAddr,
    trusted_users: TrustedUsers,
) -> Result<()> {
    // A request can include planning a query.
    let config = GrpcServerConfig { timeout_seconds: 600, ..GrpcServerConfig::default() };
    let service = SchedulerGrpcServer::new(scheduler)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let connections = accept_connections(address, &config, trusted_users)?;
    Ok(create_grpc_server(&config).add_service(service).serve_with_incoming(connections).await?)
}

/// Returns what starts an executor's Arrow Flight server, from which clients and other executors fetch its results.
pub fn build_flight_provider(trusted_users: TrustedUsers) -> Arc<ArrowFlightServerProvider> {
    Arc::new(move |work_directory, address, mut shutdown, config| {
        let connections = accept_connections(address, &config, trusted_users.clone());
        let service = FlightServiceServer::new(BallistaFlightService::new(work_directory))
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        tokio::spawn(async move {
            let router = create_grpc_server(&config).add_service(service);
            Ok(router.serve_with_incoming_shutdown(connections?, shutdown.recv()).await?)
        })
    })
}
