//! Holds back a device's requests while one of them is with the store.
//!
//! Without it, a burst of one device on thousands of connections would all reach the store before the first answer
//! could fill the cache. The caller lets two through for each answer, so a device that stays under its cap is soon
//! asked about at full speed.

use std::collections::VecDeque;

use hashbrown::{HashMap, hash_map::Entry};

pub struct SingleFlight<T> {
    devices: HashMap<u64, Line<T>>,
}

struct Line<T> {
    with_store: usize,
    held: VecDeque<T>,
}

impl<T> SingleFlight<T> {
    pub fn new() -> Self {
        Self { devices: HashMap::new() }
    }

    pub fn is_closed(&self, device: u64) -> bool {
        self.devices.contains_key(&device)
    }

    pub fn sent(&mut self, device: u64) {
        self.devices.entry(device).or_insert(Line { with_store: 0, held: VecDeque::new() }).with_store += 1;
    }

    /// Only while the gate is closed.
    pub fn hold(&mut self, device: u64, request: T) {
        if let Some(line) = self.devices.get_mut(&device) {
            line.held.push_back(request);
        }
    }

    pub fn release(&mut self, device: u64) -> Option<T> {
        self.devices.get_mut(&device)?.held.pop_front()
    }

    /// Removes a held request that has stopped waiting. It is nearly always the first.
    pub fn withdraw(&mut self, device: u64, is_it: impl Fn(&T) -> bool) {
        if let Some(line) = self.devices.get_mut(&device)
            && let Some(place) = line.held.iter().position(is_it)
        {
            line.held.remove(place);
        }
    }

    /// Call after releasing: either a released request was sent, or none is held any more.
    pub fn answered(&mut self, device: u64) {
        if let Entry::Occupied(mut line) = self.devices.entry(device) {
            line.get_mut().with_store -= 1;
            if line.get().with_store == 0 {
                line.remove();
            }
        }
    }
}
