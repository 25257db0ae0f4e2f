//! Keeps a store readable by its owner when root runs a command on it.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use tapline_analytics_ingest::RECORDS_TABLE;

/// If this process is root and the local `store` is another user's, makes that user the owner of the files that it creates.
///
/// The store's files have mode 0600, so one commit owned by root would lock the service out of that table. The setting is
/// per thread and inherited: call this before the runtime starts its threads.
pub fn adopt_store_owner(store: &str) -> Result<()> {
    // Unlike the store's directory, a table's is always created by the store's writer.
    let table_directory = Path::new(store.strip_prefix("file://").unwrap_or(store)).join(RECORDS_TABLE);
    let Ok(metadata) = table_directory.metadata() else { return Ok(()) };
    // SAFETY: geteuid cannot fail and touches no memory.
    if unsafe { libc::geteuid() } != 0 || metadata.uid() == 0 {
        return Ok(());
    }
    set_file_system_ids(metadata.uid(), metadata.gid()).with_context(|| {
        format!("cannot create files as the owner of the store {store}; run this as user {}", metadata.uid())
    })
}

fn set_file_system_ids(user_id: u32, group_id: u32) -> io::Result<()> {
    // SAFETY: these calls take no pointers, and change only the calling thread's credentials.
    unsafe {
        // Without this bit, setfsuid would drop the capabilities by which root reads its own input files.
        if libc::prctl(libc::PR_SET_SECUREBITS, libc::SECBIT_NO_SETUID_FIXUP as libc::c_ulong) != 0 {
            return Err(io::Error::last_os_error());
        }
        libc::setfsgid(group_id);
        libc::setfsuid(user_id);
        // setfsuid reports no error. It returns the previous id, so a second call shows whether the first succeeded.
        match libc::setfsuid(user_id) as u32 == user_id {
            true => Ok(()),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}
