//! An in-memory object store that injects seeded faults into every operation.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request fails and has no effect.
    Error,
    /// The request takes effect, and its response is lost.
    Timeout,
    /// The request fails, and takes effect after this many later requests.
    LateSuccess(u32),
    /// Like `LateSuccess`, but the client's own retry gets 409 because the first attempt is in flight.
    ConflictWithSelf(u32),
    /// The process ends. The request takes effect after this many later requests, or never.
    Crash(Option<u32>),
}

/// The objects, and the requests in flight.
#[derive(Default)]
pub struct Server {
    pub objects: InMemory,
    pending: Mutex<Vec<(u32, BoxFuture<'static, ()>)>>,
    pub ignores_conditions: bool,
}

impl Server {
    pub fn ignoring_conditions() -> Self {
        Self { ignores_conditions: true, ..Self::default() }
    }

    /// Applies the pending requests that are due after `request_count` further requests.
    pub async fn advance(&self, request_count: u32) {
        let is_due = |(delay, _): &mut (u32, _)| {
            *delay = delay.saturating_sub(request_count);
            *delay == 0
        };
        let due: Vec<_> = self.pending.lock().unwrap().extract_if(.., is_due).collect();
        for (_, request) in due {
            request.await;
        }
    }
}

/// Chooses the fault of a request from its path and whether it is a conditional PUT.
type Schedule = dyn FnMut(&Path, bool) -> Option<Fault> + Send;

/// One process's connection to a [`Server`].
#[derive(Clone)]
pub struct FaultyStore {
    server: Arc<Server>,
    schedule: Arc<Mutex<Schedule>>,
    has_crashed: Arc<AtomicBool>,
}

impl FaultyStore {
    pub fn new(server: &Arc<Server>, schedule: impl FnMut(&Path, bool) -> Option<Fault> + Send + 'static) -> Self {
        Self { server: server.clone(), schedule: Arc::new(Mutex::new(schedule)), has_crashed: Arc::default() }
    }

    /// After a crash no request reaches the server.
    pub fn has_crashed(&self) -> bool {
        self.has_crashed.load(Ordering::Relaxed)
    }

    async fn send<T: 'static>(
        &self,
        path: &Path,
        is_create: bool,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let error = Error::Generic { store: "faulty", source: "injected fault".into() };
        if self.has_crashed() {
            return Err(error);
        }
        // Lets the other processes interleave their requests.
        tokio::task::yield_now().await;
        self.server.advance(1).await;
        let fault = self.schedule.lock().unwrap()(path, is_create);
        let Some(fault) = fault else { return request.await };
        let delay = match fault {
            Fault::Error => None,
            Fault::Timeout => Some(0),
            Fault::LateSuccess(delay) | Fault::ConflictWithSelf(delay) => Some(delay),
            Fault::Crash(delay) => {
                self.has_crashed.store(true, Ordering::Relaxed);
                delay
            }
        };
        self.server.pending.lock().unwrap().extend(delay.map(|delay| (delay, request.map(drop).boxed())));
        self.server.advance(0).await;
        match fault {
            Fault::ConflictWithSelf(_) if is_create => {
                Err(Error::AlreadyExists { path: path.to_string(), source: error.into() })
            }
            _ => Err(error),
        }
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("FaultyStore")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let (server, target, is_create) = (self.server.clone(), path.clone(), options.mode == PutMode::Create);
        let options = if server.ignores_conditions { PutOptions::default() } else { options };
        self.send(path, is_create, async move { server.objects.put_opts(&target, payload, options).await }).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let (server, target) = (self.server.clone(), path.clone());
        self.send(path, false, async move { server.objects.get_opts(&target, options).await }).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let client = self.clone();
        let delete = move |path: Path| {
            let (client, server, target) = (client.clone(), client.server.clone(), path.clone());
            async move {
                client.send(&path, false, async move { server.objects.delete(&target).await }).await.map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (client, server, prefix) = (self.clone(), self.server.clone(), prefix.cloned());
        let request = async move { server.objects.list(prefix.as_ref()).collect::<Vec<_>>().map(Ok).await };
        let response = async move { client.send(&Path::default(), false, request).await.map(stream::iter) };
        stream::once(response).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (server, prefix) = (self.server.clone(), prefix.cloned());
        self.send(&Path::default(), false, async move { server.objects.list_with_delimiter(prefix.as_ref()).await })
            .await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unimplemented!("the store makes no multipart uploads")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unimplemented!("the store copies no objects")
    }
}
