//! Directories, and the changes to them that a power cut could undo.
//!
//! A change is atomic, though a rename has two entries. It outlasts a power cut if one of its
//! directories has been synced since, and otherwise perhaps. But it never does without the earlier
//! changes of the same entries, of a directory that it removes, or of the path that it moves something
//! to. So every file keeps the names that it had at some time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::rc::Rc;
use std::time::SystemTime;

use super::file::{About, FileRef};
use crate::simulation::choice::Kind;
use crate::simulation::world::World;

pub(super) const ROOT: usize = 0;

#[derive(Clone)]
pub(super) enum Node {
    File(FileRef),
    /// An index into `Tree::directories`.
    Directory(usize),
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => Rc::ptr_eq(a, b),
            (Self::Directory(a), Self::Directory(b)) => a == b,
            _ => false,
        }
    }
}

pub(super) struct Directory {
    pub(super) about: About,
    pub(super) entries: BTreeMap<OsString, Node>,
    /// The entries as they are on the disk.
    durable: BTreeMap<OsString, Node>,
    /// For each name, the number of its latest change since this was last synced.
    changed: BTreeMap<OsString, u64>,
    /// The latest change that has given it a name.
    named_by: Option<u64>,
    /// How many entries stand for it.
    names: u32,
}

/// A directory, a name in it, and what that is to stand for.
pub(super) type Entry = (usize, OsString, Option<Node>);

struct Change {
    entries: Vec<Entry>,
    /// The changes that it does not outlast.
    after: Vec<u64>,
    text: String,
}

pub(super) struct Tree {
    directories: Vec<Directory>,
    /// The changes that are not on the disk yet, by number.
    pending: BTreeMap<u64, Change>,
    changes: u64,
    /// Moves of directories stay in order, or one could end up inside itself.
    last_move: Option<u64>,
}

impl Tree {
    pub(super) fn new(root: About) -> Self {
        let mut tree =
            Self { directories: Vec::new(), pending: BTreeMap::new(), changes: 0, last_move: None };
        tree.add_directory(root);
        tree
    }

    /// An empty one with no name.
    pub(super) fn add_directory(&mut self, about: About) -> Node {
        let (entries, durable, changed) = Default::default();
        self.directories.push(Directory {
            about,
            entries,
            durable,
            changed,
            named_by: None,
            names: 0,
        });
        Node::Directory(self.directories.len() - 1)
    }

    pub(super) fn directory(&self, index: usize) -> &Directory {
        &self.directories[index]
    }

    pub(super) fn about_mut(&mut self, index: usize) -> &mut About {
        &mut self.directories[index].about
    }

    pub(super) fn get(&self, directory: usize, name: &OsStr) -> Option<&Node> {
        self.directories[directory].entries.get(name)
    }

    /// Sets `entries` as one change, which a report would call `text`. A rename also gives the directories
    /// of its new `path`.
    pub(super) fn change(
        &mut self,
        entries: Vec<Entry>,
        path: &[usize],
        text: String,
        now: SystemTime,
    ) {
        self.changes += 1;
        let mut after =
            Vec::from_iter(path.iter().filter_map(|index| self.directories[*index].named_by));
        for (directory, name, node) in &entries {
            if let Some(Node::Directory(index)) = node {
                self.directories[*index].named_by = Some(self.changes);
            }
            if let Some(Node::Directory(old)) = self.set(*directory, name, node.clone())
                && self.directories[old].names == 0
            {
                after.extend(self.directories[old].changed.values());
            }
            let directory = &mut self.directories[*directory];
            directory.about.modified = now;
            after.extend(directory.changed.insert(name.clone(), self.changes));
        }
        if let [(_, _, Some(Node::Directory(_))), _] = entries[..] {
            after.extend(self.last_move.replace(self.changes));
        }
        self.pending.insert(self.changes, Change { entries, after, text });
    }

    /// Changes what readers see, and returns what the name stood for.
    fn set(&mut self, directory: usize, name: &OsStr, node: Option<Node>) -> Option<Node> {
        node.iter().for_each(|node| self.count_names(node, 1));
        let entries = &mut self.directories[directory].entries;
        let old = match node {
            Some(node) => entries.insert(name.to_owned(), node),
            None => entries.remove(name),
        };
        old.inspect(|old| self.count_names(old, -1))
    }

    fn count_names(&mut self, node: &Node, change: i32) {
        match node {
            Node::File(file) => file.borrow_mut().add_users(change),
            Node::Directory(index) => {
                let names = &mut self.directories[*index].names;
                *names = names.strict_add_signed(change);
            }
        }
    }

    pub(super) fn sync(&mut self, directory: usize) {
        let changed = std::mem::take(&mut self.directories[directory].changed);
        self.save_all(changed.into_values().collect());
    }

    /// Syncs one name of a directory.
    pub(super) fn sync_name(&mut self, directory: usize, name: &OsStr) {
        let change = self.directories[directory].changed.remove(name);
        self.save_all(change.into_iter().collect());
    }

    /// Saves the changes with these numbers, and those that they depend on.
    fn save_all(&mut self, mut wanted: Vec<u64>) {
        let mut changes = BTreeMap::new();
        while let Some(number) = wanted.pop() {
            if let Some(change) = self.pending.remove(&number) {
                wanted.extend(&change.after);
                changes.insert(number, change);
            }
        }
        changes.values().for_each(|change| self.save(change));
    }

    fn save(&mut self, change: &Change) {
        for (directory, name, node) in change.entries.iter().cloned() {
            let durable = &mut self.directories[directory].durable;
            match node {
                Some(node) => durable.insert(name, node),
                None => durable.remove(&name),
            };
        }
    }

    /// Chooses which pending changes are on the disk, and undoes the others. `report` hears of each,
    /// and whether it was kept.
    pub(super) fn cut_power(&mut self, world: &World, mut report: impl FnMut(&str, bool)) {
        let (pending, mut lost) = (std::mem::take(&mut self.pending), BTreeSet::new());
        for (number, change) in &pending {
            let is_kept = !change.after.iter().any(|earlier| lost.contains(earlier))
                && world.draw(Kind::Survival, 1, |rng| rng.up_to(1)) > 0;
            if is_kept {
                self.save(change)
            } else {
                _ = lost.insert(*number)
            }
            report(&change.text, is_kept);
        }
        let mut displaced = Vec::new();
        for (directory, name, _) in pending.values().flat_map(|change| &change.entries) {
            let durable = self.directories[*directory].durable.get(name).cloned();
            displaced.extend(self.set(*directory, name, durable));
        }
        // What lay in a directory that is gone takes no more space.
        while let Some(node) = displaced.pop() {
            if let Node::Directory(index) = node
                && self.directories[index].names == 0
            {
                let names = Vec::from_iter(self.directories[index].entries.keys().cloned());
                displaced.extend(names.iter().filter_map(|name| self.set(index, name, None)));
            }
        }
    }
}
