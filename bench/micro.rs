//! Criterion benchmarks of each step of a request, and a count of its allocations: `cargo bench`.

mod fixture;
mod ids;
mod workload;

use std::{
    alloc::System,
    collections::VecDeque,
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fixture::Fixture;
use rta_edge::internals::{
    audience::Row,
    config::MediaId,
    decide::{BatchLookup, Conditions, Decision, Paused, Plan, Query, Scratch, Verdict, Windows},
    device::Ids,
    edge::Wheel,
    hot::Lfu,
    http::{self, Event, Framer},
    media::{self, Adapter, AnyStrategies, CONTRACT_FILES, OwnedRequest},
};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The number of requests that a worker decides at a time.
const BATCH: usize = 16;
/// The number of requests that are served before allocations are counted.
const WARM_UP_REQUESTS: usize = 64 * BATCH;

fn framing(criterion: &mut Criterion) {
    let request = fixture::post(&fixture::request(&*fixture::adapter("tencent"), 0).body);
    criterion.bench_function("framing", |bench| {
        bench.iter(|| Framer::default().next(&mut black_box(&request[..])).unwrap().unwrap());
    });
}

fn decoding(criterion: &mut Criterion) {
    let examples = CONTRACT_FILES.into_iter().filter_map(|file| file.strip_prefix("examples/contracts/"));
    for medium in media::protocols().into_iter().map(|rules| rules.name).chain(examples.clone()) {
        let adapter = fixture::adapter(medium);
        let body = fixture::request(&*adapter, 0).body;
        criterion.bench_function(&format!("decoding/{medium}"), |bench| {
            bench.iter(|| adapter.decode(black_box(&body)).unwrap());
        });
    }
    for medium in ["huawei", "huawei.toml"] {
        let adapter = fixture::adapter(medium);
        let request = fixture::request(&*adapter, 0);
        let keys = [fixture::KEY.to_vec()];
        criterion.bench_function(&format!("signature/{medium}"), |bench| {
            bench.iter(|| assert!(adapter.is_signed(&black_box(&request).as_request(), &keys, 0)));
        });
    }
    examples.for_each(assert_a_contract_allocates_nothing);
}

/// Checks signatures, decodes and encodes, with random bids that have prices, products and creative tags.
fn assert_a_contract_allocates_nothing(file: &str) {
    let contract = fixture::adapter(file);
    let mut random = fastrand::Rng::with_seed(1);
    let requests = Vec::from_iter((0..10_000).map(|device| fixture::request(&*contract, device)));
    let asked = contract.decode(&requests[0].body).unwrap().asked;
    let ids = [2, 5].map(|id| match asked.as_ref().is_some_and(|asked| asked.contains(&id)) {
        true => MediaId::Number(id),
        false => MediaId::Text(id.to_string()),
    });
    let strategies = AnyStrategies::new(ids.into(), &mut random);
    let verdicts = [Verdict::default(), strategies.any_verdict(&mut random), strategies.any_verdict(&mut random)];
    let keys = [fixture::KEY.to_vec()];
    let mut reply = Vec::with_capacity(1024);
    let mut serve = |(request, verdict): (&OwnedRequest, &Verdict)| {
        let request = request.as_request();
        assert_eq!(contract.is_signed(&request, &keys, 0), contract.rules().can_sign);
        reply.clear();
        contract.encode(&contract.decode_with(&request, Ids::default()).unwrap(), verdict, true, &mut reply);
    };
    // The first requests size the buffers that the others reuse.
    requests.iter().zip(&verdicts).for_each(&mut serve);
    let region = Region::new(ALLOCATOR);
    requests.iter().zip(verdicts.iter().cycle()).for_each(serve);
    let allocations = region.change().allocations + region.change().reallocations;
    println!("allocations in {} requests by the contract {file}: {allocations}\n", requests.len());
    assert_eq!(allocations, 0);
}

/// The state that a worker needs to decide requests from memory.
struct Decider {
    plan: Plan,
    adapter: Arc<dyn Adapter>,
    paused: Paused,
    windows: Windows,
    scratch: Scratch,
    reply: Vec<u8>,
}

impl Decider {
    fn new(plan: Plan) -> Self {
        let paused = Paused::by_channel(&plan, &Default::default()).remove(0);
        Self {
            adapter: media::adapter(&plan.channels[0].channel),
            plan,
            paused,
            windows: Windows::new(jiff::tz::TimeZone::UTC),
            scratch: Scratch::default(),
            reply: Vec::with_capacity(1024),
        }
    }

    /// Decides the query, and returns the encoded reply. Without a row, it looks the query's audiences up first.
    fn answer(&mut self, query: &Query, row: Option<&mut Row>) -> &[u8] {
        let Self { plan, adapter, paused, windows, scratch, reply } = self;
        let channels = &plan.channels;
        let conditions =
            Conditions { paused, pacing_states: &[], windows, device_status: Default::default(), erased_by: &[] };
        let mut decision = Decision::default();
        match row {
            Some(row) => decision.start(plan, 0, conditions, query, row, scratch),
            None => decision = Decision::from_memory(plan, 0, conditions, query, scratch),
        }
        let verdict = decision.verdict(&channels[0]);
        reply.clear();
        adapter.encode(query, &verdict, true, reply);
        reply
    }
}

fn deciding(criterion: &mut Criterion) {
    let fixture = Fixture::new();
    let adapter = fixture::adapter("tencent");
    let bodies = Vec::from_iter((0..200_000).map(|device| fixture::request(&*adapter, device).body));
    let mut group = criterion.benchmark_group("deciding");
    group.throughput(Throughput::Elements(BATCH as u64));
    let queries = Vec::from_iter(bodies.iter().map(|body| adapter.decode(body).unwrap()));
    let mut lookup = BatchLookup::default();
    for (strategies, variant) in [(16, ""), (64, ""), (256, ""), (64, ", no prefetch"), (64, ", people")] {
        let prefetches = variant != ", no prefetch";
        let mut decider = Decider::new(fixture.plan(strategies, variant == ", people"));
        let mut batches = queries.chunks(BATCH).cycle();
        let name = format!("{strategies} strategies{variant}");
        group.bench_function(name, |bench| {
            bench.iter(|| {
                let batch = batches.next().unwrap();
                if prefetches {
                    let rows = lookup.rows(&decider.plan, batch.iter().map(|query| (0, &query.ids)));
                    batch.iter().zip(rows).for_each(|(query, row)| _ = black_box(decider.answer(query, Some(row))));
                } else {
                    batch.iter().for_each(|query| _ = black_box(decider.answer(query, None)));
                }
            });
        });
    }
    group.finish();
    for has_people in [false, true] {
        assert_nothing_is_allocated(Decider::new(fixture.plan(64, has_people)), &bodies[..WARM_UP_REQUESTS + 10_000]);
    }
}

fn assert_nothing_is_allocated(mut decider: Decider, bodies: &[Vec<u8>]) {
    let requests = Vec::from_iter(bodies.iter().map(|body| fixture::post(body)));
    let adapter = fixture::adapter("tencent");
    let mut out = Vec::with_capacity(1024);
    let mut lookup = BatchLookup::default();
    let mut queries = Vec::new();
    let mut serve = |batch: &[Vec<u8>]| {
        queries.clear();
        for request in batch {
            let Ok(Some(Event::Request(head, body))) = Framer::default().next(&mut &request[..]) else { panic!() };
            queries.push((adapter.decode(&body).unwrap(), head.persistence));
        }
        let rows = lookup.rows(&decider.plan, queries.iter().map(|(query, _)| (0, &query.ids)));
        for (&(ref query, persistence), row) in queries.iter().zip(rows) {
            out.clear();
            http::write_ok(decider.answer(query, Some(row)), http::Style { persistence, is_json: false }, &mut out);
        }
    };
    // The first batches size the buffers that the others reuse.
    let (first, requests) = requests.split_at(WARM_UP_REQUESTS);
    first.chunks(BATCH).for_each(&mut serve);
    let region = Region::new(ALLOCATOR);
    requests.chunks(BATCH).for_each(serve);
    let allocations = region.change().allocations + region.change().reallocations;
    println!("allocations in framing, decoding, deciding and encoding {} requests: {allocations}\n", requests.len());
    assert_eq!(allocations, 0);
}

/// Times the timing wheel at 100,000 requests a second, each of which waits 10 ms. One in a hundred reaches its
/// deadline.
fn wheel(criterion: &mut Criterion) {
    let mut now = Instant::now();
    let mut armed = VecDeque::new();
    let mut fired = Vec::new();
    let mut request = 0u64;
    let mut wheel = Wheel::new(now);
    criterion.bench_function("wheel", |bench| {
        bench.iter(|| {
            now += Duration::from_micros(10);
            request += 1;
            let timer = wheel.arm(now + Duration::from_millis(15), request);
            armed.extend((!request.is_multiple_of(100)).then_some(timer));
            if armed.len() > 1000 {
                black_box(armed.pop_front().and_then(|timer| wheel.cancel(timer)));
            }
            fired.clear();
            wheel.advance(now, &mut fired);
        });
    });
}

/// Times the LFU cache on a million keys that roughly follow Zipf's law. The cache holds 1% of them.
fn lfu(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(1);
    let trace = Vec::from_iter((0..1 << 20).map(|_| 1e6f64.powf(random.f64()) as u64));
    let mut cache = Lfu::new(10_000);
    let mut keys = trace.iter().cycle();
    criterion.bench_function("lfu", |bench| {
        bench.iter(|| {
            let key = *keys.next().unwrap();
            if cache.get(key).is_none() {
                cache.offer(key, ());
            }
        });
    });
}

criterion_group!(steps, framing, decoding, deciding, wheel, lfu);
criterion_main!(steps);
