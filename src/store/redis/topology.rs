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
    connection::{Address, Connection},
    error::{Code, Error},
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
                    tracing::warn!(
                        "some Redis Cluster slots have no primary, or one whose address is unknown; their devices take \
                         the fallback"
                    );
                }
            }
            Err((address, error)) => {
                cluster.note_fault(&address, &error);
                if log.allows(Instant::now()) {
                    let cause = text::one_line(&error.to_string());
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
    match reply.map_err(|_| Error::NoAnswer("CLUSTER SLOTS"))? {
        Ok(Value::Array(ranges)) if !ranges.is_empty() => {
            Ok(ranges.iter().filter_map(|range| slot_range(range, address)).collect())
        }
        Ok(_) => Err(Error::NoCluster),
        // One server, or a proxy in front of several. It is always the first seed, so that all nodes agree.
        Err(error) if is_alone(&error, &mut connection).await => {
            Ok(vec![SlotRange { slots: 0..=u16::MAX, nodes: vec![cluster.dialer.seeds[0].clone()] }])
        }
        Err(error) => Err(error),
    }
}

/// Whether an error in answer to CLUSTER SLOTS means that this is no cluster.
async fn is_alone(error: &Error, connection: &mut Connection) -> bool {
    if error.code() != Some(Code::NoPerm) {
        return error.code() == Some(Code::Err);
    }
    // Every user may send HELLO, whose reply names the server's mode.
    let hello = timeout(limits::CONNECT_TIME, connection.call(&["HELLO", "2"])).await;
    matches!(hello, Ok(Ok(Value::Array(words))) if words.iter().any(|word| wire::text(word) == Some("standalone")))
}

/// Returns `None` if the range's primary has no address.
fn slot_range(range: &Value, asked: &Address) -> Option<SlotRange> {
    let [first, last, primary, replicas @ ..] = wire::items(range) else { return None };
    let mut nodes = vec![node_address(primary, asked)?];
    nodes.extend(replicas.iter().filter_map(|replica| node_address(replica, asked)));
    Some(SlotRange { slots: wire::number(first)?..=wire::number(last)?, nodes })
}

/// A cluster that prefers host names says `?` for a node that has none, and lists that node's IP address after its id.
fn node_address(node: &Value, asked: &Address) -> Option<Address> {
    let [host, port, rest @ ..] = wire::items(node) else { return None };
    let port = wire::number(port)?;
    asked.peer(wire::text(host).unwrap_or_default(), port).or_else(|| {
        let metadata = wire::items(rest.get(1)?).as_chunks::<2>().0;
        let [_, ip] = metadata.iter().find(|[name, _]| wire::text(name) == Some("ip"))?;
        asked.peer(wire::text(ip)?, port)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Value {
        Value::BulkString(text.into())
    }

    fn node(host: Value, metadata: &[&str]) -> Value {
        let metadata = Value::Array(metadata.iter().map(|word| text(word)).collect());
        Value::Array(vec![host, Value::Integer(7000), text("id"), metadata])
    }

    fn hosts(nodes: &[Value]) -> Option<Vec<String>> {
        let range = Value::Array([&[Value::Integer(0), Value::Integer(9)], nodes].concat());
        let asked = Address { host: "asked".into(), port: 1 };
        Some(slot_range(&range, &asked)?.nodes.into_iter().map(|address| address.host).collect())
    }

    #[test]
    fn an_empty_or_null_host_is_the_one_asked_and_an_unknown_one_never_is() {
        let ip = ["ip", "10.0.0.7"];
        for (host, expected) in
            [(text("named"), "named"), (text(""), "asked"), (Value::Null, "asked"), (text("?"), "10.0.0.7")]
        {
            assert_eq!(hosts(&[node(host, &ip)]).unwrap(), [expected]);
        }
        assert_eq!(hosts(&[node(text("?"), &[]), node(text("replica"), &[])]), None);
        assert_eq!(hosts(&[node(text("primary"), &[]), node(text("?"), &[])]).unwrap(), ["primary"]);
    }
}
