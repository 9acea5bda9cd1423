//! The calls that take a path, with the outcomes that Linux gives. There are no links, no permissions
//! to check, and the working directory is `/`.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use cokern::machine::{FileKind, FileStatus, OpenFlags};
use cokern::{Error, Result};

use super::Disk;
use super::contents::SECTOR;
use super::file::{File, FileRef};
use super::names::{self, is_separator, shown};
use super::tree::{Node, ROOT};
use crate::simulation::os_errors::{BUSY, NOT_OPENABLE, PATH_TOO_LONG};

const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4_095;
/// The permission bits that the usual umask leaves.
const UMASKED: u32 = !0o022;

/// Where a path leads.
struct Place<'a> {
    /// The directories from the root to the one that holds `name`, or to the one that the path names.
    directories: Vec<usize>,
    /// `None` if the path ends in `/` alone, `.` or `..`.
    name: Option<&'a OsStr>,
    node: Option<Node>,
    ends_in_slash: bool,
}

impl Place<'_> {
    fn parent(&self) -> usize {
        self.directories.last().copied().unwrap_or(ROOT)
    }

    fn found(&self) -> Result<Node> {
        match self.node.clone().ok_or(Error::NotFound)? {
            Node::File(_) if self.ends_in_slash => Err(Error::NotADirectory),
            node => Ok(node),
        }
    }

    /// What sets its name to stand for `node`.
    fn entry(&self, node: Option<Node>) -> Result<super::tree::Entry> {
        Ok((self.parent(), self.name.ok_or(BUSY)?.to_owned(), node))
    }
}

impl Disk {
    fn walk<'a>(&self, path: &'a Path) -> Result<Place<'a>> {
        let bytes = names::bytes(path);
        match bytes.len() {
            0 => return Err(Error::NotFound),
            _ if bytes.contains(&0) => return Err(Error::InvalidInput),
            length if length > LONGEST_PATH => return Err(PATH_TOO_LONG),
            _ => {}
        }
        let directories = vec![ROOT];
        let ends_in_slash =
            bytes.strip_suffix(b".").unwrap_or(bytes).last().is_some_and(is_separator);
        let mut place = Place { directories, name: None, node: None, ends_in_slash };
        for component in bytes.split(is_separator).filter(|part| !matches!(part, [] | [b'.'])) {
            if place.name.take().is_some() {
                match place.node.take().ok_or(Error::NotFound)? {
                    Node::Directory(index) => place.directories.push(index),
                    Node::File(_) => return Err(Error::NotADirectory),
                }
            }
            match component {
                b".." => place.directories.truncate((place.directories.len() - 1).max(1)),
                name if name.len() > LONGEST_NAME => return Err(PATH_TOO_LONG),
                name => {
                    let name = names::part(name)?;
                    (place.name, place.node) =
                        (Some(name), self.tree.get(place.parent(), name).cloned())
                }
            }
        }
        if place.name.is_none() {
            place.node = Some(Node::Directory(place.parent()));
        }
        Ok(place)
    }

    pub(super) fn find(&self, path: &Path) -> Result<Node> {
        self.walk(path)?.found()
    }

    pub(super) fn status_of(&self, node: &Node) -> FileStatus {
        match node {
            Node::File(file) => file.borrow().about.status(file.borrow().contents.len()),
            Node::Directory(index) => self.tree.directory(*index).about.status(4_096),
        }
    }

    pub(super) fn open(&mut self, path: &Path, flags: &OpenFlags, now: SystemTime) -> Result<Node> {
        let (writes, creates) = (flags.write || flags.append, flags.create || flags.create_new);
        let contradicts = flags.append && flags.truncate && !flags.create_new;
        if contradicts || !writes && (creates || flags.truncate || !flags.read) {
            return Err(Error::InvalidInput);
        }
        let place = self.walk(path)?;
        if creates && place.ends_in_slash && place.name.is_some() {
            return Err(Error::IsADirectory);
        }
        if creates && place.node.is_none() {
            let mode = flags.mode.unwrap_or(0o666);
            return self.create(&place, path, FileKind::File, mode, now).map(Node::File);
        }
        match place.found()? {
            _ if flags.create_new => Err(Error::AlreadyExists),
            Node::Directory(_) if writes => Err(Error::IsADirectory),
            Node::File(file) if file.borrow().about.kind != FileKind::File => Err(NOT_OPENABLE),
            Node::File(file) if flags.truncate => {
                self.change(&file, now, |contents| contents.set_len(0));
                Ok(Node::File(file))
            }
            node => Ok(node),
        }
    }

    fn create(
        &mut self,
        place: &Place<'_>,
        path: &Path,
        kind: FileKind,
        mode: u32,
        now: SystemTime,
    ) -> Result<FileRef> {
        let (about, path) = (self.new_about(kind, mode & UMASKED, now)?, shown(path).to_string());
        let text = format!("the creation of {path}");
        let file = File::new(about, path, Rc::clone(&self.used));
        self.tree.change(vec![place.entry(Some(Node::File(Rc::clone(&file))))?], &[], text, now);
        Ok(file)
    }

    /// Makes the file for a Unix socket, and returns its number.
    pub(crate) fn create_socket(&mut self, path: &Path, now: SystemTime) -> Result<u64> {
        let place = Some(self.walk(path)?).filter(|place| place.node.is_none());
        let file =
            self.create(&place.ok_or(Error::AddrInUse)?, path, FileKind::Special, 0o777, now)?;
        Ok(file.borrow().about.number)
    }

    pub(crate) fn number_at(&self, path: &Path) -> Result<u64> {
        Ok(self.status_of(&self.find(path)?).number)
    }

    pub(super) fn create_dir(&mut self, path: &Path, now: SystemTime) -> Result<()> {
        let place = Some(self.walk(path)?).filter(|place| place.node.is_none());
        let place = place.ok_or(Error::AlreadyExists)?;
        let about = self.new_about(FileKind::Directory, 0o777 & UMASKED, now)?;
        let entry = place.entry(Some(self.tree.add_directory(about)))?;
        self.tree.change(vec![entry], &[], format!("the creation of {}", shown(path)), now);
        Ok(())
    }

    /// Removes a directory if `is_directory`, and otherwise anything else.
    pub(super) fn remove(
        &mut self,
        path: &Path,
        is_directory: bool,
        now: SystemTime,
    ) -> Result<()> {
        let place = self.walk(path)?;
        self.check_removable(&place.found()?, is_directory)?;
        self.tree.change(
            vec![place.entry(None)?],
            &[],
            format!("the removal of {}", shown(path)),
            now,
        );
        Ok(())
    }

    fn check_removable(&self, node: &Node, as_directory: bool) -> Result<()> {
        match (node, as_directory) {
            (Node::File(_), true) => Err(Error::NotADirectory),
            (Node::Directory(_), false) => Err(Error::IsADirectory),
            (Node::Directory(index), true) if !self.tree.directory(*index).entries.is_empty() => {
                Err(Error::DirectoryNotEmpty)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path, now: SystemTime) -> Result<()> {
        let (old, new) = (self.walk(from)?, self.walk(to)?);
        let (removal, _) = (old.entry(None)?, new.entry(None)?);
        let node = old.found()?;
        let holds = |node: &Node, inner: &Place<'_>| matches!(node, Node::Directory(index) if inner.directories.contains(index));
        match &new.node {
            _ if new.ends_in_slash && matches!(node, Node::File(_)) => Err(Error::NotADirectory),
            _ if holds(&node, &new) => Err(Error::InvalidInput),
            Some(replaced) if *replaced == node => return Ok(()),
            Some(replaced) if holds(replaced, &old) => Err(Error::DirectoryNotEmpty),
            Some(replaced) => self.check_removable(replaced, matches!(node, Node::Directory(_))),
            None => Ok(()),
        }?;
        if let Node::File(file) = &node {
            file.borrow_mut().path = shown(to).to_string();
        }
        let text = format!("the rename of {} to {}", shown(from), shown(to));
        self.tree.change(vec![new.entry(Some(node))?, removal], &new.directories, text, now);
        Ok(())
    }

    /// In order of name.
    pub(super) fn list(&self, path: &Path) -> Result<Vec<(OsString, FileKind)>> {
        let Node::Directory(index) = self.find(path)? else { return Err(Error::NotADirectory) };
        let entries = self.tree.directory(index).entries.iter();
        Ok(entries.map(|(name, node)| (name.clone(), self.status_of(node).kind)).collect())
    }

    /// Makes the directories of `path` that are missing, and syncs their names.
    pub(crate) fn provide_directory(&mut self, path: &Path) -> Result<()> {
        for directory in names::prefixes(path)? {
            if self.find(directory).is_err() {
                self.create_dir(directory, SystemTime::UNIX_EPOCH)?;
                self.sync_name(directory)?;
            }
        }
        Ok(())
    }

    /// Makes the last name of `path` outlast a power cut, and no other of its directory.
    pub(crate) fn sync_name(&mut self, path: &Path) -> Result<()> {
        let place = self.walk(path)?;
        place.name.inspect(|name| self.tree.sync_name(place.parent(), name));
        Ok(())
    }

    /// The test's own read.
    pub(crate) fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let Node::File(file) = self.find(path)? else { return Err(Error::IsADirectory) };
        let (contents, mut bytes) = (&file.borrow().contents, Vec::new());
        let length = usize::try_from(contents.len()).or(Err(Error::OutOfMemory))?;
        bytes.try_reserve_exact(length).or(Err(Error::OutOfMemory))?;
        bytes.resize(length, 0);
        contents.read(0, &mut bytes);
        Ok(bytes)
    }

    /// The test's own write: it makes the directories that are missing, and syncs them all and the file.
    pub(crate) fn write_file(&mut self, path: &Path, bytes: &[u8], now: SystemTime) -> Result<()> {
        let mut directories = names::prefixes(path)?;
        directories.pop();
        for directory in directories {
            // If it matters, the file's own creation fails too.
            _ = self.create_dir(directory, now);
        }
        let is_whole = self.store(path, bytes, now)?;
        self.walk(path)?.directories.into_iter().for_each(|directory| self.tree.sync(directory));
        if is_whole { Ok(()) } else { Err(Error::StorageFull) }
    }

    /// Makes a file as if it had always been there, whole or not at all. It syncs no other name.
    pub(crate) fn provide_file(
        &mut self,
        path: &Path,
        bytes: &[u8],
        now: SystemTime,
    ) -> Result<()> {
        if (bytes.len() as u64).div_ceil(SECTOR) > self.room() {
            return Err(Error::StorageFull);
        }
        self.provide_directory(path.parent().unwrap_or(path))?;
        self.store(path, bytes, now)?;
        self.sync_name(path)
    }

    /// Makes `bytes` the synced contents of the file at `path`. Returns whether they have all fitted.
    fn store(&mut self, path: &Path, bytes: &[u8], now: SystemTime) -> Result<bool> {
        let mut flags = OpenFlags::default();
        (flags.write, flags.create, flags.truncate) = (true, true, true);
        let Node::File(file) = self.open(path, &flags, now)? else {
            return Err(Error::IsADirectory);
        };
        let is_whole = bytes.is_empty() || self.write(&file, 0, bytes, now)? == bytes.len();
        file.borrow_mut().contents.sync();
        Ok(is_whole)
    }
}
