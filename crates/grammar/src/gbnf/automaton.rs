//! Runs a program along all of its parses at once, as a deterministic automaton that is built as it is used.
//!
//! A state is a set of threads. A thread is a node and its callers, who are again a set of threads. Equal sets are
//! stored once, so an ambiguous grammar does not multiply stacks, and a loop comes back to a state that is known.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::parse::WHAT;
use super::program::{DONE, Node, Program, RETURN};
use crate::error::Error;

/// The most threads that one [`Automaton::limited`] call may visit.
const MAX_WORK: usize = 20_000_000;
/// The most memory of all the process's automata together.
const MAX_BYTES: usize = 512 << 20;
/// The memory that an automaton may have whatever the others take.
const OWN_BYTES: usize = 8 << 20;
/// About what an entry of a table of sets costs, besides its threads.
const SET_BYTES: usize = 48;

/// The memory of all the process's automata.
static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

pub type State = u32;

/// The state with no threads.
pub const DEAD: State = 0;
const UNKNOWN: State = State::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Thread {
    node: u32,
    /// The set of threads that go on when this one's rule ends.
    callers: u32,
}

type Sets = IndexSet<Box<[Thread]>, RandomState>;

pub struct Automaton {
    program: Arc<Program>,
    /// Their threads all wait for a byte, a token or the end.
    states: Sets,
    callers: Sets,
    /// Bytes that the grammar never tells apart share a column of `next`, which has a row for each state.
    columns: [u8; 256],
    width: usize,
    next: Vec<State>,
    /// The threads that may still be visited before the automaton is interrupted, if it is to be.
    pub steps_left: Option<usize>,
    work: usize,
    max_work: usize,
    bytes: usize,
    max_bytes: usize,
}

impl Drop for Automaton {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Automaton {
    pub fn new(program: Arc<Program>) -> Self {
        let mut begins = [false; 257];
        for node in &program.nodes {
            if let Node::Byte { low, high, .. } = *node {
                (begins[usize::from(low)], begins[usize::from(high) + 1]) = (true, true);
            }
        }
        let mut columns = [0; 256];
        for byte in 1..256 {
            columns[byte] = columns[byte - 1] + u8::from(begins[byte]);
        }
        let width = usize::from(columns[255]) + 1;
        let empty = || Sets::from_iter([Box::default()]);
        Self {
            program,
            states: empty(),
            callers: empty(),
            columns,
            width,
            next: vec![DEAD; width],
            steps_left: None,
            work: 0,
            max_work: MAX_WORK,
            bytes: 0,
            max_bytes: MAX_BYTES,
        }
    }

    /// Does `steps` within the limits. Past them every new step leads to [`DEAD`], and the result is thrown away.
    pub fn limited<T>(&mut self, steps: impl FnOnce(&mut Self) -> T) -> Result<T, Error> {
        let bytes_before = self.bytes;
        let others_bytes = TOTAL_BYTES.load(Ordering::Relaxed).saturating_sub(bytes_before);
        self.max_bytes = MAX_BYTES.saturating_sub(others_bytes).max(OWN_BYTES);
        self.max_work = self.steps_left.unwrap_or(MAX_WORK).min(MAX_WORK);
        self.work = 0;
        let result = steps(self);
        TOTAL_BYTES.fetch_add(self.bytes - bytes_before, Ordering::Relaxed);
        self.steps_left = self.steps_left.map(|left| left.saturating_sub(self.work));
        let cause = if !self.exhausted() {
            return Ok(result);
        } else if self.bytes > self.max_bytes {
            format!("following it and any other grammars in use takes over the limit of {} MiB", MAX_BYTES >> 20)
        } else if self.max_work < MAX_WORK {
            return Err(Error::Interrupted);
        } else {
            format!("it is so ambiguous that one token takes over the limit of {MAX_WORK} steps")
        };
        Err(Error::Unusable { what: WHAT, cause })
    }

    fn exhausted(&self) -> bool {
        self.work > self.max_work || self.bytes > self.max_bytes
    }

    pub fn start(&mut self) -> State {
        self.settle(vec![Thread { node: self.program.start, callers: 0 }])
    }

    #[inline]
    pub fn after_byte(&mut self, state: State, byte: u8) -> State {
        let cell = state as usize * self.width + usize::from(self.columns[usize::from(byte)]);
        match self.next[cell] {
            UNKNOWN => self.discover(state, byte, cell),
            next => next,
        }
    }

    #[cold]
    fn discover(&mut self, state: State, byte: u8, cell: usize) -> State {
        if self.exhausted() {
            return DEAD;
        }
        self.work += self.states[state as usize].len();
        let moved = self.threads(state).filter_map(|(node, callers)| match node {
            Node::Byte { low, high, next } if (low..=high).contains(&byte) => Some(Thread { node: next, callers }),
            _ => None,
        });
        let next = self.settle(moved.collect());
        if !self.exhausted() {
            self.next[cell] = next;
        }
        next
    }

    /// The state after a token, which counts both as its `bytes` and as any token term that it `fits`.
    pub fn after_token(&mut self, state: State, bytes: &[u8], fits: impl Fn(usize) -> bool) -> State {
        let spelled = match bytes {
            [] => DEAD,
            _ => bytes.iter().fold(state, |state, &byte| self.after_byte(state, byte)),
        };
        let named = self.threads(state).filter_map(|(node, callers)| match node {
            Node::Token { term, next } if fits(term as usize) => Some(Thread { node: next, callers }),
            _ => None,
        });
        let named: Vec<_> = named.collect();
        if named.is_empty() { spelled } else { self.settle([&named, &*self.states[spelled as usize]].concat()) }
    }

    /// What `state` waits for.
    pub fn expects(&self, state: State) -> impl Iterator<Item = Node> {
        self.threads(state).map(|(node, _)| node)
    }

    pub fn may_end(&self, state: State) -> bool {
        self.states[state as usize].first().is_some_and(|thread| thread.node == DONE)
    }

    fn threads(&self, state: State) -> impl Iterator<Item = (Node, u32)> {
        self.states[state as usize].iter().map(|thread| (self.program.nodes[thread.node as usize], thread.callers))
    }

    /// Runs threads until each waits for input. Rules are entered in order of rank, when all their callers are known.
    fn settle(&mut self, mut running: Vec<Thread>) -> State {
        let mut seen = HashSet::default();
        let mut waiting = Vec::new();
        let mut calls = BTreeMap::<u32, Vec<Thread>>::new();
        let mut entering = false;
        loop {
            while let Some(thread @ Thread { node, callers }) = running.pop() {
                if self.exhausted() {
                    return DEAD;
                }
                self.work += 1;
                if !seen.insert(thread) {
                    continue;
                }
                let to = |node| Thread { node, callers };
                let returns = &self.callers[callers as usize];
                match self.program.nodes[node as usize] {
                    Node::Done | Node::Byte { .. } | Node::Token { .. } => waiting.push(thread),
                    Node::Either(first, second) => running.extend([to(first), to(second)]),
                    // A rule that was just entered has matched nothing, which a call does not accept.
                    Node::Return if entering => {}
                    Node::Return => running.extend(returns),
                    // A call in last place returns straight to the callers, so right recursion is a loop.
                    Node::Call { rank, next: RETURN } => {
                        self.work += returns.len();
                        calls.entry(rank).or_default().extend(returns);
                    }
                    Node::Call { rank, next } => calls.entry(rank).or_default().push(to(next)),
                }
            }
            let Some((rank, callers)) = calls.pop_first() else { break };
            entering = true;
            let callers = store(&mut self.callers, callers, &mut self.bytes);
            running.push(Thread { node: self.program.entries[rank as usize], callers });
        }
        let state = store(&mut self.states, waiting, &mut self.bytes);
        let cells = self.states.len() * self.width;
        self.bytes += (cells - self.next.len()) * size_of::<State>();
        self.next.resize(cells, UNKNOWN);
        state
    }
}

/// The index of the set of `threads`. If it is new, its size is added to `bytes`.
fn store(sets: &mut Sets, mut threads: Vec<Thread>, bytes: &mut usize) -> u32 {
    threads.sort_unstable();
    threads.dedup();
    let size = SET_BYTES + size_of_val(threads.as_slice());
    let (index, new) = sets.insert_full(threads.into());
    *bytes += if new { size } else { 0 };
    index as u32
}
