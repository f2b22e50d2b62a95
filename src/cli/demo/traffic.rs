//! Plays both media gently, impressions and clicks included, so that the demo's console has something to show.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use fastrand::Rng;

use super::{OAID, oaid};
use crate::{
    cli::{client, probe},
    config::{Channel, MediaId},
    control::Control,
    device::Os,
    media::{self, Call},
};

/// It ends by itself, since every request is logged.
pub const LENGTH: Duration = Duration::from_secs(3600);
/// About 40 requests a second.
const USUAL_GAP: Duration = Duration::from_millis(25);
const TRACK_KEY: &str = "demo";
/// Each range of devices, and the percent of requests that it gets. The first is hot, and the second reach their caps.
/// None has the devices of the commands that the demo prints.
const DEVICES: [(Range<u32>, usize); 5] =
    [(777..778, 12), (9_100..9_160, 14), (100..9_000, 24), (9_950..14_000, 25), (20_000..50_000, 25)];

struct Medium {
    channel: Channel,
    url: String,
    strategies: Vec<MediaId>,
}

pub fn start(control: &Control) -> Result<()> {
    let (settings, plan) = (&control.shared.settings, control.state().loaded.plan.clone());
    let media = Vec::from_iter(plan.channels.iter().map(|plan| Medium {
        channel: plan.channel.clone(),
        url: probe::url(settings, &plan.channel),
        strategies: plan.strategies.iter().map(|strategy| strategy.id.clone()).collect(),
    }));
    let base = client::base_url(settings.listen);
    let play = move || {
        let (started, mut random, agent) = (Instant::now(), Rng::with_seed(1), client::agent(Duration::from_secs(5)));
        for number in (1..).take_while(|_| started.elapsed() < LENGTH) {
            // A failure shows in the console, or means that the server is stopping.
            let _ = media[random.usize(..media.len())].ask(number, &base, &agent, &mut random);
            let tide = 1.0 + 0.3 * (started.elapsed().as_secs_f64() / 5.0).sin();
            thread::sleep(USUAL_GAP.mul_f64(tide));
        }
    };
    Ok(thread::Builder::new().name("demo".into()).spawn(play).map(drop)?)
}

impl Medium {
    fn ask(&self, number: u64, base: &str, agent: &ureq::Agent, random: &mut Rng) -> Result<()> {
        let mut ranges = DEVICES.iter().flat_map(|(range, percent)| std::iter::repeat_n(range, *percent));
        let id = oaid(ranges.nth(random.usize(..100)).map_or(0, |range| random.u32(range.clone())));
        let (request_id, ids, strategies) =
            (format!("demo-{number}"), vec![(OAID, id.clone())], self.strategies.clone());
        let (call, adapter) = (
            Call { request_id, ids, os: Os::Android, strategies, ..Call::default() },
            media::adapter(self.channel.rules),
        );
        let request = adapter.write_request(&call).map_err(Error::msg)?;
        let reply = agent.post(&self.url).send(&request[..])?.body_mut().read_to_vec()?;
        let Some(winner) = random.choice(adapter.read_reply(&reply, &[])?.bids) else { return Ok(()) };
        let luck = random.u8(..100);
        for (kind, _) in [("impression", 40), ("click", 4)].into_iter().filter(|&(_, percent)| luck < percent) {
            let query = format!("key={TRACK_KEY}&strategy={winner}&event={number}&oaid={id}");
            agent.get(format!("{base}/track/{}/{kind}?{query}", self.channel.name)).call()?.body_mut().read_to_vec()?;
        }
        Ok(())
    }
}
