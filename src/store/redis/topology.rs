//! Finds out which primary has which slots, at start-up and whenever a link has reason to doubt it.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::select_ok;
use tokio::time::{sleep, timeout};

use super::{
    Cluster,
    connection::{Address, Connection, Error},
    wire::{self, Value},
};
use crate::{limits, telemetry::Throttle, text};

const TROUBLED_PAUSE: Duration = Duration::from_millis(250);
/// A healthy cluster announces its changes with MOVED. This only keeps the list of spare nodes fresh.
const QUIET_PAUSE: Duration = Duration::from_secs(60);
const NODES_ASKED_AT_ONCE: usize = 3;

pub struct SlotRange {
    pub slots: RangeInclusive<u16>,
    /// The primary, then its replicas.
    pub nodes: Vec<Address>,
}

pub async fn watch(cluster: Arc<Cluster>) {
    let (mut known, mut log) = (Vec::new(), Throttle::default());
    for round in 0usize.. {
        match discover(&cluster, &known, round).await {
            Ok(ranges) => {
                known = ranges.iter().flat_map(|range| range.nodes.clone()).collect();
                if !cluster.adopt(&ranges) && log.allows(Instant::now()) {
                    tracing::warn!("some Redis Cluster slots have no primary; their devices take the fallback");
                }
            }
            Err((address, error)) => {
                cluster.note_fault(&address, &error);
                if log.allows(Instant::now()) {
                    let cause = text::one_line(&error);
                    tracing::warn!("cannot reach Redis at {address}: {cause}; check [store] url. Trying again");
                }
            }
        }
        sleep(TROUBLED_PAUSE).await;
        if cluster.is_healthy() {
            let _ = timeout(QUIET_PAUSE, cluster.recheck.notified()).await;
        }
    }
}

/// Takes the first answer, asking healthy primaries before other nodes, and not always the same one first.
async fn discover(cluster: &Cluster, known: &[Address], round: usize) -> Result<Vec<SlotRange>, (Address, Error)> {
    let shards = cluster.shards();
    let mut candidates = [known, &cluster.dialer.seeds].concat();
    candidates.sort();
    candidates.dedup();
    let turn = round % candidates.len();
    candidates.rotate_left(turn);
    candidates.sort_by_key(|address| !shards.iter().any(|shard| shard.address == *address && shard.is_up()));
    let mut outcome = Ok(Vec::new());
    for group in candidates.chunks(NODES_ASKED_AT_ONCE) {
        let asks =
            group.iter().map(|to| Box::pin(async { ask(cluster, to).await.map_err(|error| (to.clone(), error)) }));
        outcome = select_ok(asks).await.map(|(ranges, _)| ranges);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn ask(cluster: &Cluster, address: &Address) -> Result<Vec<SlotRange>, Error> {
    let mut connection = cluster.dialer.connect(address).await?;
    let reply = timeout(limits::CONNECT_TIME, connection.call(&["CLUSTER", "SLOTS"])).await;
    match reply.map_err(|_| "no answer to CLUSTER SLOTS")? {
        Ok(Value::Array(ranges)) if !ranges.is_empty() => {
            Ok(ranges.iter().filter_map(|range| slot_range(range, address)).collect())
        }
        Ok(_) => Err("it is in cluster mode, but no cluster has been created".into()),
        // One server, or a proxy in front of several. It is always the first seed, so that all nodes agree.
        Err(error) if is_alone(&error, &mut connection).await => {
            Ok(vec![SlotRange { slots: 0..=u16::MAX, nodes: vec![cluster.dialer.seeds[0].clone()] }])
        }
        Err(error) => Err(error),
    }
}

/// Whether an error in answer to CLUSTER SLOTS means that this is no cluster.
async fn is_alone(error: &str, connection: &mut Connection) -> bool {
    if !error.starts_with("NOPERM") {
        return error.starts_with("ERR");
    }
    // Every user may send HELLO, whose reply names the server's mode.
    let hello = timeout(limits::CONNECT_TIME, connection.call(&["HELLO", "2"])).await;
    matches!(hello, Ok(Ok(Value::Array(words))) if words.iter().any(|word| wire::text(word) == Some("standalone")))
}

fn slot_range(range: &Value, asked: &Address) -> Option<SlotRange> {
    let node = |node| match wire::items(node) {
        [host, port, ..] => Some(asked.peer(wire::text(host).unwrap_or_default(), wire::number(port)?)),
        _ => None,
    };
    let [first, last, nodes @ ..] = wire::items(range) else { return None };
    let slots = wire::number(first)?..=wire::number(last)?;
    Some(SlotRange { slots, nodes: nodes.iter().map(node).collect::<Option<_>>()? })
}
