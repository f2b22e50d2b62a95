//! A real server on sample data, with a few real requests sent through it.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
};

use anyhow::Result;

use super::{
    audience::import::{Import, import},
    client, probe, say, serve,
};
use crate::{
    audience::{Row, import::Report},
    config::Settings,
    control::{Control, Loaded},
    decide::{Member, Query, Refusal, Strategy},
    device::{IdKind, IdType, Os},
    media::{self, Call, Reply},
};

const TENANT: &str = "shop";
const OAID: IdType = IdType::Raw(IdKind::Oaid);
/// Each audience, and the numbers of its devices.
const AUDIENCES: [(&str, std::ops::Range<u32>); 3] =
    [("lapsed", 0..10_000), ("vip", 9_000..10_000), ("blocked", 9_900..10_100)];
const LAPSED: u32 = 1;
const VIP: u32 = 9_001;
const BLOCKED: u32 = 9_901;
const STRANGER: u32 = 50_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Stop after the sample requests, and do not keep serving
    #[arg(long)]
    exit: bool,
}

fn oaid(device: u32) -> String {
    format!("5eed0000-0000-4000-8000-{device:012}")
}

pub fn run(arguments: Arguments) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("rta-edge-demo-").tempdir()?;
    let config = folder.path().join("rta-edge.toml");
    let (listen, admin) = free_addresses()?;
    let channel = |name| format!("\n[channels.{name}]\nprotocol = \"{name}\"\nno_bid_cache_time = \"6h\"\n");
    let channels = channel("tencent") + &channel("bytedance");
    fs::write(&config, format!("[server]\nlisten = \"{listen}\"\n\n[admin]\nlisten = \"{admin}\"\n{channels}"))?;
    let settings = Settings::load(&config, &media::protocols())?;
    fs::create_dir(&settings.tenants_dir)?;
    fs::write(settings.policy_path(TENANT), include_str!("templates/demo.toml"))?;

    say(format!("Sample files, removed when the demo stops: {}", folder.path().display()));
    for (name, devices) in AUDIENCES {
        let file = folder.path().join(format!("{name}.txt"));
        fs::write(&file, devices.map(|device| oaid(device) + "\n").collect::<String>())?;
        let arguments = Import {
            tenant: TENANT.into(),
            id_type: Some(OAID),
            name_and_files: vec![name.into(), file],
            ..Import::default()
        };
        for change in import(&settings, &arguments, &mut Report::default())? {
            say(format!("  audience {name}: {} ids", change.after));
        }
    }
    serve::run(settings, serve::Arguments::default(), |control| {
        send_samples(control)?;
        match arguments.exit {
            true => rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM)?,
            false => suggest_commands(&config, admin)?,
        }
        Ok(())
    })
}

/// The usual ports, or others if those are taken.
fn free_addresses() -> Result<(SocketAddr, SocketAddr)> {
    let hold =
        |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let (server, admin) = (hold(8080)?, hold(9090)?);
    Ok((server.local_addr()?, admin.local_addr()?))
}

fn send_samples(control: &Control) -> Result<()> {
    let (settings, loaded) = (&control.shared.settings, control.state().loaded);
    for (channel, who, id) in [
        ("tencent", "a lapsed user", oaid(LAPSED)),
        ("tencent", "a VIP", oaid(VIP)),
        ("tencent", "the same VIP again", oaid(VIP)),
        ("tencent", "the same VIP a third time", oaid(VIP)),
        ("tencent", "a blocked VIP", oaid(BLOCKED)),
        ("bytedance", "the same VIP, whom each channel counts by itself", oaid(VIP)),
        ("bytedance", "a stranger", oaid(STRANGER)),
        ("bytedance", "a phone that hides its id", "00000000-0000-0000-0000-000000000000".into()),
    ] {
        let plan = &loaded.plan.channels[settings.channel(channel).map_err(anyhow::Error::msg)?];
        let strategies = plan.strategies.iter().map(|strategy| strategy.id.clone()).collect();
        let mut query = Query { os: Os::Android, ..Query::default() };
        query.ids.add_raw(IdKind::Oaid, &id);
        let call =
            Call { request_id: "demo".into(), ids: vec![(OAID, id)], os: query.os, strategies, ..Call::default() };
        let reply = probe::send(&probe::url(settings, &plan.channel), &plan.channel, &call)?;
        say(format!("\n{channel} asks about {who} -> {}", probe::summary(&reply)));
        for strategy in &plan.strategies {
            say(format!("  {:<10} {}", strategy.name, reason(strategy, &query, &reply, &loaded)));
        }
        say(format!("  {:<10} {}", "(reply)", reply.fields));
    }
    Ok(())
}

/// From the serving code's own screening, and from what the server really answered.
fn reason(strategy: &Strategy, query: &Query, reply: &Reply, loaded: &Loaded) -> String {
    let policy = &loaded.tenants[TENANT].policy;
    let Some(written) = policy.strategies.iter().find(|written| written.name == strategy.name) else {
        return String::new();
    };
    let audience = written.audience.as_ref().map_or("", |audience| &audience.written);
    let mut row = Row::default();
    loaded.plan.table.look_up(query.ids.all(), &mut row);
    match strategy.screen(query, &|member| if let Member::Bit(bit) = *member { Some(row.has(bit)) } else { None }) {
        Err(Refusal::NoUsableId) => "skips, because the request has no usable id".into(),
        Err(Refusal::OtherOs) => "skips, because it is for other systems".into(),
        Err(Refusal::NotInAudience) => format!("skips, because the device is not in `{audience}`"),
        Ok(matched) if reply.bids.contains(&strategy.id) => {
            let tier = written
                .tiers
                .get(matched.tier as usize)
                .map(|(tier, _)| format!(", at the price of tier `{}`", tier.written));
            format!("bids, because the device is in `{audience}`{}", tier.unwrap_or_default())
        }
        Ok(_) => {
            let caps = written.caps.iter().map(|&cap| &policy.caps[cap]);
            let caps = caps.map(|cap| format!("`{}` ({} per {})", cap.name, cap.limit, cap.per.name()));
            format!("skips, because the device has reached cap {}", caps.collect::<Vec<_>>().join(" or "))
        }
    }
}

fn suggest_commands(config: &Path, admin: SocketAddr) -> Result<()> {
    let word = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
    let command = format!("{} -c {}", word(&std::env::current_exe()?)?, word(config)?);
    let (lapsed, vip, admin) = (oaid(LAPSED + 1), oaid(VIP + 1), client::base_url(admin));
    say(format!(
        "
Still serving; Ctrl-C stops it. To try in another terminal:
  {command} probe tencent oaid={vip}
  {command} pause --tenant {TENANT} --strategy winback
  {command} probe bytedance oaid={lapsed}
  {command} resume --tenant {TENANT} --strategy winback
  {command} reload
  curl -s {admin}/metrics | grep rta_bids_total"
    ));
    Ok(())
}
