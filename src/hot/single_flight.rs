//! Holds back a device's requests while one of them is with the store.
//!
//! Without it, a burst of one device on thousands of connections would all reach the store before the first answer
//! could fill the cache. The caller lets two through for each answer, so a device that stays under its cap is soon
//! asked about at full speed.

use std::collections::VecDeque;

use hashbrown::{HashMap, hash_map::Entry};

/// One worker's requests in flight and held back, by device.
pub struct SingleFlight<T> {
    devices: HashMap<u64, DeviceQueue<T>>,
}

/// One device's number of requests that are with the store, and the requests that wait for them.
struct DeviceQueue<T> {
    in_flight: usize,
    held: VecDeque<T>,
}

impl<T> SingleFlight<T> {
    pub fn new() -> Self {
        Self { devices: HashMap::new() }
    }

    /// Returns true if one of the device's requests is with the store, so that a new one should be held.
    pub fn is_in_flight(&self, device: u64) -> bool {
        self.devices.contains_key(&device)
    }

    /// Records that one of the device's requests has been sent to the store.
    pub fn sent(&mut self, device: u64) {
        self.devices.entry(device).or_insert(DeviceQueue { in_flight: 0, held: VecDeque::new() }).in_flight += 1;
    }

    /// Holds a request back. Call this only while `is_in_flight` is true for the device, or the request is dropped.
    pub fn hold(&mut self, device: u64, request: T) {
        if let Some(queue) = self.devices.get_mut(&device) {
            queue.held.push_back(request);
        }
    }

    /// Takes the device's oldest held request.
    pub fn release(&mut self, device: u64) -> Option<T> {
        self.devices.get_mut(&device)?.held.pop_front()
    }

    /// Removes a held request that has stopped waiting. It is nearly always the first.
    pub fn withdraw(&mut self, device: u64, is_match: impl Fn(&T) -> bool) {
        if let Some(queue) = self.devices.get_mut(&device)
            && let Some(index) = queue.held.iter().position(is_match)
        {
            queue.held.remove(index);
        }
    }

    /// Records that one of the device's requests has its answer. Call this after releasing, once either a released
    /// request has been sent or none is held any more.
    pub fn answered(&mut self, device: u64) {
        if let Entry::Occupied(mut queue) = self.devices.entry(device) {
            queue.get_mut().in_flight -= 1;
            if queue.get().in_flight == 0 {
                queue.remove();
            }
        }
    }
}
