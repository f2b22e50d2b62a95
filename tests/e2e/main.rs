//! Drives the real binary over real sockets, against real Redis servers. One crate, because each test binary is
//! another slow link.

mod support;

mod audiences;
mod caps;
mod commands;
mod drills;
mod embedded;
mod host;
mod http;
mod import;
mod limits;
mod live;
mod loadtest;
mod media;
mod metrics;
mod monitoring;
mod policies;
mod queries;
mod redis;
mod reload;
mod serving;
mod systemd;
mod takeover;
mod tracking;
