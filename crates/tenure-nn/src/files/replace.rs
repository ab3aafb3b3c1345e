//! Replaces a file so that, whenever the process dies, either the old one or the new one is there whole.

use std::fs::File;
use std::io;
use std::path::Path;

use tenure_core::Result;

use super::file_error;

/// What the folder of a draft is called, before its random part.
const DRAFT_PREFIX: &str = ".tenure-draft-";
/// A file in that folder, locked for as long as its writer lives.
const LOCK: &str = "lock";

/// Removes the drafts of saves that were killed, or a run that is killed often would fill its disk.
fn remove_dead_drafts(folder: &Path) -> io::Result<()> {
    for entry in
        folder.read_dir()?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX))
    {
        if File::options().write(true).open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

/// Has `write` make the file at a path that it is given, and then puts that in the place of `path`.
pub(super) fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed = |error: io::Error| file_error("write", path, error);
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(failed)?;
    let parent = target.parent().unwrap_or(&target);
    let _ = remove_dead_drafts(parent);
    let folder = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(parent).map_err(failed)?;
    // It gets its name only once it is locked. Where files cannot be locked, no draft counts as dead.
    let lock = tempfile::NamedTempFile::new_in(&folder).map_err(failed)?;
    let _lock = lock.as_file().try_lock().map(|()| lock.persist(folder.path().join(LOCK)));

    let draft = folder.path().join("draft");
    write(&draft)?;
    let file = File::options().write(true).open(&draft).map_err(failed)?;
    target.metadata().map_or(Ok(()), |old| file.set_permissions(old.permissions())).map_err(failed)?;
    file.sync_all().and_then(|()| std::fs::rename(&draft, &target)).map_err(failed)?;
    // The new name reaches the disk with its folder. Not every system lets a folder be opened or synced.
    let _ = File::open(parent).and_then(|folder| folder.sync_all());
    Ok(())
}
