//! End-to-end tests, which drive the real binary over real sockets, against real Redis servers. They are one crate,
//! because each further test binary would be another slow link.

mod support;

mod audiences;
mod caps;
mod cloud;
mod commands;
mod console;
mod contracts;
mod delivery;
mod docs;
mod drills;
mod embedded;
mod fleet;
mod host;
mod http;
mod id_sync;
mod import;
mod io_choice;
mod json;
mod limits;
mod live;
mod loadtest;
mod media;
mod metrics;
mod monitoring;
mod pauses;
mod people;
mod policies;
mod products;
mod queries;
mod ranking;
mod redis;
mod reload;
mod results;
mod serving;
mod source;
mod systemd;
mod takeover;
mod targeting;
mod tenants;
mod tracking;
mod why;
mod wire;
