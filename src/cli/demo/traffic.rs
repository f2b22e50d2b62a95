//! Sends light background traffic as both media, with impressions and clicks, so that the demo's console has something
//! to show.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;

use super::{OAID, oaid};
use crate::{
    cli::{client, probe},
    config::{Channel, MediaId},
    control::Publisher,
    device::Os,
    media::{self, MockRequest},
};

/// How long the traffic runs. It is bounded because every request is written to the log.
pub const LENGTH: Duration = Duration::from_secs(3600);
/// The average pause between requests, which gives about 40 requests a second.
const MEAN_GAP: Duration = Duration::from_millis(25);
pub const TRACK_KEY: &str = "demo";
/// Ranges of device numbers, each with the percent of requests that it gets. The first is a hot device, and those of
/// the second reach their caps. No range includes the devices in the commands that the demo suggests.
const DEVICES: [(Range<u32>, usize); 5] =
    [(777..778, 12), (9_100..9_160, 14), (100..9_000, 24), (9_950..14_000, 25), (20_000..50_000, 25)];

/// A simulated medium: the channel that it calls, and the strategies that it asks about.
struct Medium {
    channel: Channel,
    url: String,
    strategies: Vec<MediaId>,
}

/// Starts the thread that sends the traffic.
pub fn start(publisher: &Publisher) -> Result<()> {
    let settings = &publisher.settings;
    let plan = publisher.loaded().plan.clone();
    let media = Vec::from_iter(plan.channels.iter().map(|plan| Medium {
        channel: plan.channel.clone(),
        url: probe::url(settings, &plan.channel),
        strategies: plan.strategies.iter().map(|strategy| strategy.id.clone()).collect(),
    }));
    let base = client::base_url(settings.listen);
    let send_traffic = move || {
        let started = Instant::now();
        let mut random = Rng::with_seed(1);
        let agent = client::agent(Duration::from_secs(5));
        for number in (1..).take_while(|_| started.elapsed() < LENGTH) {
            // A failure shows in the console, or means that the server is stopping.
            let _ = media[random.usize(..media.len())].send_request(number, &base, &agent, &mut random);
            let gap_factor = 1.0 + 0.3 * (started.elapsed().as_secs_f64() / 5.0).sin();
            thread::sleep(MEAN_GAP.mul_f64(gap_factor));
        }
    };
    Ok(thread::Builder::new().name("demo".into()).spawn(send_traffic).map(drop)?)
}

impl Medium {
    /// Sends a bid request for a random device. After a bid it reports an impression 40% of the time, and a click 4%.
    fn send_request(&self, number: u64, base: &str, agent: &ureq::Agent, random: &mut Rng) -> Result<()> {
        let mut ranges = DEVICES.iter().flat_map(|(range, percent)| std::iter::repeat_n(range, *percent));
        let id = oaid(ranges.nth(random.usize(..100)).map_or(0, |range| random.u32(range.clone())));
        let request_id = format!("demo-{number}");
        let ids = vec![(OAID, id.clone())];
        let strategies = self.strategies.clone();
        let call = MockRequest { request_id, ids, os: Os::Android, strategies, ..MockRequest::default() };
        let adapter = media::adapter(&self.channel);
        let request = adapter.write_request(&call)?;
        let reply = agent.post(&self.url).send(&request.body[..])?.body_mut().read_to_vec()?;
        let Some(winner) = random.choice(adapter.read_reply(&reply, &[])?.bids) else { return Ok(()) };
        let roll = random.u8(..100);
        for (kind, _) in [("impression", 40), ("click", 4)].into_iter().filter(|&(_, percent)| roll < percent) {
            let query = format!("key={TRACK_KEY}&strategy={winner}&event={number}&oaid={id}");
            agent.get(format!("{base}/track/{}/{kind}?{query}", self.channel.name)).call()?.body_mut().read_to_vec()?;
        }
        Ok(())
    }
}
