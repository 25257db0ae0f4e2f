//! The object store that holds a store: a local directory, S3 or HDFS.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use datafusion::execution::object_store::ObjectStoreUrl;
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::OnceCell;
use url::{Position, Url};

/// The delays before each attempt to create an object that the server reports as existing but does not return.
const CREATE_DELAYS_MS: [u64; 8] = [0, 1, 4, 16, 64, 256, 1024, 4096];
/// An empty object in the store's root that shows whether the server refuses to overwrite it.
const CONDITIONAL_PUT_PROBE: &str = "_conditional_put_probe";

#[derive(Clone, Debug)]
pub struct Location {
    /// Ends with `/`.
    pub url: Url,
    /// The whole file system or bucket.
    pub objects: Arc<dyn ObjectStore>,
    /// The store's directory in `objects`.
    pub root: Path,
    conditional_put_check: Arc<OnceCell<()>>,
    write_error: Arc<Mutex<Option<String>>>,
}

impl Location {
    /// Creates a missing local directory if `create` is set.
    pub fn parse(text: &str, create: bool) -> Result<Self> {
        let mut url = if text.contains("://") { Url::parse(text)? } else { resolve_directory(text.as_ref(), create)? };
        let objects: Arc<dyn ObjectStore> = match url.scheme() {
            "file" => {
                let directory = url.to_file_path().map_err(|()| anyhow!("a file URL cannot have a host"))?;
                url = resolve_directory(&directory, create)?;
                Arc::new(LocalFileSystem::new())
            }
            "s3" | "s3a" => Arc::new(AmazonS3Builder::from_env().with_url(url.as_str()).build()?),
            "hdfs" => Arc::new(HdfsObjectStoreBuilder::new().with_url(&url[..Position::BeforePath]).build()?),
            other => bail!("the URL scheme {other}:// is not supported: use a directory, s3:// or hdfs://"),
        };
        Self::new(url, objects)
    }

    /// `objects` holds the whole bucket that `url` points into.
    pub fn new(mut url: Url, objects: Arc<dyn ObjectStore>) -> Result<Self> {
        if !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        let (conditional_put_check, write_error) = Default::default();
        Ok(Self { root: Path::from_url_path(url.path())?, url, objects, conditional_put_check, write_error })
    }

    pub fn origin(&self) -> Result<ObjectStoreUrl> {
        Ok(ObjectStoreUrl::parse(&self.url[..Position::BeforePath])?)
    }

    /// Joins `relative`, whose segments are separated by `/`, to the store's root.
    pub fn resolve_path(&self, relative: &str) -> Path {
        self.root.parts().chain(relative.split('/').map(Into::into)).collect()
    }

    /// The error of this process's last write, if it failed.
    pub fn get_write_error(&self) -> Option<String> {
        self.write_error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.objects.get(path).await {
            Ok(response) => Ok(Some(response.bytes().await?)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn delete(&self, path: &Path) -> Result<()> {
        match self.objects.delete(path).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Atomically and durably creates `path`.
    ///
    /// Returns true if it now holds `bytes`, and false if it holds other content, so that `bytes` can never be stored
    /// there. After an error the outcome is unknown: a request in flight may still succeed.
    pub(super) async fn create(&self, path: &Path, bytes: Bytes) -> Result<bool> {
        let result = self.try_create(path, bytes).await.with_context(|| format!("cannot write /{path}"));
        let message = result.as_ref().err().map(|error| format!("{error:#}"));
        *self.write_error.lock().unwrap_or_else(PoisonError::into_inner) = message;
        result
    }

    async fn try_create(&self, path: &Path, bytes: Bytes) -> Result<bool> {
        if self.url.scheme() == "file" {
            let path = std::path::Path::new("/").join(path.as_ref());
            return Ok(tokio::task::spawn_blocking(move || create_local_file(&path, &bytes)).await??);
        }
        self.conditional_put_check.get_or_try_init(|| self.check_conditional_put()).await?;
        for delay_ms in CREATE_DELAYS_MS {
            if delay_ms > 0 {
                tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            }
            let Err(error) = self.objects.put_opts(path, bytes.clone().into(), PutMode::Create.into()).await else {
                return Ok(true);
            };
            // The client retries requests, so the conflicting write may be an earlier attempt of this one. S3 also
            // responds with 409 while that attempt is in flight. Only the stored content decides.
            match self.get(path).await {
                Ok(Some(stored)) => return Ok(stored == bytes),
                Ok(None) if matches!(error, Error::AlreadyExists { .. }) => {}
                Err(read_error) if matches!(error, Error::AlreadyExists { .. }) => return Err(read_error),
                _ => return Err(error.into()),
            }
        }
        bail!("the server reports a conflicting write, but does not return the object")
    }

    async fn check_conditional_put(&self) -> Result<()> {
        let path = self.resolve_path(CONDITIONAL_PUT_PROBE);
        for _ in 0..2 {
            match self.objects.put_opts(&path, Bytes::new().into(), PutMode::Create.into()).await {
                Ok(_) => {}
                Err(Error::AlreadyExists { .. }) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
        bail!(
            "the server ignores If-None-Match on PUT, so commits could overwrite each other: use one that supports it"
        )
    }
}

fn resolve_directory(path: &std::path::Path, create: bool) -> Result<Url> {
    if create {
        fs::create_dir_all(path)?;
    }
    Url::from_directory_path(path.canonicalize()?).map_err(|()| anyhow!("{} has no file URL", path.display()))
}

/// `object_store` does not sync local files, and a commit must not be more durable than the data that it names.
fn create_local_file(path: &std::path::Path, bytes: &[u8]) -> std::io::Result<bool> {
    let directory = path.parent().unwrap_or(path);
    if !directory.exists() {
        fs::create_dir_all(directory)?;
        directory.ancestors().skip(1).take(2).try_for_each(|parent| File::open(parent)?.sync_all())?;
    }
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    if let Err(failure) = file.persist_noclobber(path) {
        // On NFS a retransmitted LINK fails with EEXIST although the first transmission succeeded.
        match fs::read(path) {
            Ok(stored) if stored == bytes => {}
            Ok(_) if failure.error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            _ => return Err(failure.error),
        }
    }
    File::open(directory)?.sync_all().map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_existing_local_file_counts_as_created_only_if_it_has_the_same_content() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log/1.json");
        let results = ["own", "own", "other"].map(|content| create_local_file(&path, content.as_bytes()).unwrap());
        assert_eq!((results, fs::read_to_string(path).unwrap()), ([true, true, false], "own".into()));
    }
}
