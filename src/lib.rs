//! An RTA (Real-Time API) server for advertisers. The product is the `rta-edge` binary; see the README.

// From the top down. Imports never point up this list.
mod cli;

mod admin;
mod control;
mod host;
mod loadtest;

mod explain;
mod replay;

mod edge;

mod hot;
mod interactions;
mod media;
mod store;

mod delivery;

mod decide;

mod audience;
mod config;

mod device;
mod limits;
mod net;
mod telemetry;
mod text;

pub use cli::run;
