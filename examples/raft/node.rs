//! One node: elections, replication, and the register itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use cokern::net::UdpSocket;
use cokern::{Cx, Error, Instant, Result};

use crate::message::{self, Call, Entry, Message, Request};
use crate::storage::Storage;

const HEARTBEAT: Duration = Duration::from_millis(50);
/// A node that has not heard from a leader for between once and twice this long campaigns.
const PATIENCE_MILLIS: u64 = 150;
/// So many fit in a datagram.
const MOST_ENTRIES: usize = 16;

enum Role {
    Follower,
    Candidate {
        votes: BTreeSet<usize>,
    },
    /// By node: where to send from, and how much of the log it is known to have.
    Leader {
        next: Vec<usize>,
        matched: Vec<usize>,
    },
}

struct Node<'a> {
    cx: &'a Cx,
    id: usize,
    nodes: &'a [SocketAddr],
    socket: &'a UdpSocket,
    storage: Storage,
    role: Role,
    /// When to send heartbeats, or to campaign.
    deadline: Instant,
    /// How many entries are committed and applied.
    applied: usize,
    register: u64,
    /// By client: the number of its last request, and the answer.
    answers: BTreeMap<u64, (u64, u64)>,
}

/// Runs until it is cancelled. When its disk fails, it tells `complain` and recovers from the disk.
pub(crate) fn serve(
    cx: &Cx,
    id: usize,
    directory: &Path,
    nodes: &[String],
    complain: impl Fn(Error),
) -> Result<()> {
    let nodes = &message::resolve(cx, nodes)?;
    let socket = &UdpSocket::bind(cx, nodes[id])?;
    loop {
        let Err(error) = Storage::open(cx, directory).and_then(|storage| {
            let (role, deadline, applied, register, answers) =
                (Role::Follower, Instant::ZERO, 0, 0, BTreeMap::new());
            Node { cx, id, nodes, socket, storage, role, deadline, applied, register, answers }
                .run()
        });
        cx.checkpoint("recover").map(|()| complain(error))?;
        cx.sleep(Duration::from_millis(500))?;
    }
}

impl Node<'_> {
    fn run(&mut self) -> Result<std::convert::Infallible> {
        self.be_patient()?;
        loop {
            match (message::receive(self.cx, self.socket, self.deadline)?, &self.role) {
                (Some((Message::Peer { from, term, call }, _)), _) if from < self.nodes.len() => {
                    self.hear(from, term, call)?
                }
                (Some((Message::Request(request), client)), Role::Leader { .. }) => {
                    self.propose(Some((request, client)))?
                }
                (Some(_), _) => {}
                (None, Role::Leader { .. }) => self.replicate_to_all(),
                (None, _) => self.campaign()?,
            }
        }
    }

    fn be_patient(&mut self) -> Result<()> {
        let millis = PATIENCE_MILLIS + message::random(self.cx)? % PATIENCE_MILLIS;
        self.deadline = self.cx.now() + Duration::from_millis(millis);
        Ok(())
    }

    fn term(&self) -> u64 {
        self.storage.state.term
    }

    fn log(&self) -> &[Entry] {
        &self.storage.state.log
    }

    fn place(&self, length: usize) -> (u64, usize) {
        (self.log()[..length].last().map_or(0, |entry| entry.term), length)
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|node| *node != self.id)
    }

    fn send(&self, to: usize, call: Call) {
        message::send(
            self.socket,
            &Message::Peer { from: self.id, term: self.term(), call },
            self.nodes[to],
        );
    }

    fn campaign(&mut self) -> Result<()> {
        self.storage.set_term(self.term() + 1, Some(self.id))?;
        self.role = Role::Candidate { votes: BTreeSet::new() };
        self.others()
            .for_each(|node| self.send(node, Call::Campaign { end: self.place(self.log().len()) }));
        self.be_patient()?;
        self.hear(self.id, self.term(), Call::Vote)
    }

    fn hear(&mut self, from: usize, term: u64, call: Call) -> Result<()> {
        if term > self.term() {
            self.storage.set_term(term, None)?;
            if let Role::Leader { .. } = std::mem::replace(&mut self.role, Role::Follower) {
                self.be_patient()?;
            }
        }
        let (is_stale, length, count) = (term < self.term(), self.log().len(), self.nodes.len());
        match (call, &mut self.role) {
            (Call::Append { .. }, _) if is_stale => self.send(from, Call::Refused { length }),
            _ if is_stale => {}
            (Call::Campaign { end }, _) => {
                let is_free = self.storage.state.vote.is_none_or(|vote| vote == from);
                if is_free && end >= self.place(length) {
                    self.storage.set_term(term, Some(from))?;
                    self.send(from, Call::Vote);
                    self.be_patient()?;
                }
            }
            (Call::Vote, Role::Candidate { votes }) => {
                votes.insert(from);
                if votes.len() > count / 2 {
                    self.role = Role::Leader { next: vec![length; count], matched: vec![0; count] };
                    // Entries of earlier terms are committed only along with one of this term.
                    self.propose(None)?;
                }
            }
            (Call::Append { after, entries, committed }, _) => {
                self.follow(from, after, entries, committed)?
            }
            (Call::Appended { length }, Role::Leader { next, matched }) => {
                matched[from] = matched[from].max(length);
                next[from] = matched[from];
                self.commit();
            }
            (Call::Refused { length }, Role::Leader { next, .. }) if length < next[from] => {
                next[from] = length;
                self.replicate(from);
            }
            _ => {}
        }
        Ok(())
    }

    fn follow(
        &mut self,
        leader: usize,
        after: (u64, usize),
        entries: Vec<Entry>,
        committed: usize,
    ) -> Result<()> {
        self.role = Role::Follower;
        let (start, end) = (after.1, after.1 + entries.len());
        if start > self.log().len() || self.place(start) != after {
            self.send(
                leader,
                Call::Refused { length: self.log().len().min(start.saturating_sub(1)) },
            );
            return self.be_patient();
        }
        // A late or repeated message must not cut off what has followed it.
        let known = entries
            .iter()
            .zip(&self.log()[start..])
            .take_while(|(new, old)| new.term == old.term)
            .count();
        if known < entries.len() {
            self.storage.replace_from(start + known, entries[known..].to_vec())?;
        }
        self.send(leader, Call::Appended { length: end });
        self.apply(committed.min(end));
        self.be_patient()
    }

    fn propose(&mut self, request: Option<(Request, SocketAddr)>) -> Result<()> {
        self.storage.replace_from(self.log().len(), vec![Entry { term: self.term(), request }])?;
        self.replicate_to_all();
        self.commit();
        Ok(())
    }

    fn replicate_to_all(&mut self) {
        self.others().for_each(|node| self.replicate(node));
        self.deadline = self.cx.now() + HEARTBEAT;
    }

    fn replicate(&self, to: usize) {
        let Role::Leader { next, .. } = &self.role else { return };
        let entries = self.log()[next[to]..].iter().take(MOST_ENTRIES).copied().collect();
        self.send(
            to,
            Call::Append { after: self.place(next[to]), entries, committed: self.applied },
        );
    }

    fn commit(&mut self) {
        let Role::Leader { matched, .. } = &self.role else { return };
        let mut lengths = matched.clone();
        lengths[self.id] = self.log().len();
        lengths.sort_unstable();
        let on_most = lengths[(lengths.len() - 1) / 2];
        if self.place(on_most).0 == self.term() {
            self.apply(on_most);
        }
    }

    fn apply(&mut self, committed: usize) {
        for index in self.applied..committed {
            self.applied += 1;
            let Some((Request { client, number, write }, address)) = self.log()[index].request
            else {
                continue;
            };
            let answer = self.answers.entry(client).or_default();
            if number > answer.0 {
                self.register = write.unwrap_or(self.register);
                *answer = (number, self.register);
            }
            if let Role::Leader { .. } = self.role {
                message::send(
                    self.socket,
                    &Message::Answer { number: answer.0, value: answer.1 },
                    address,
                );
            }
        }
    }
}
