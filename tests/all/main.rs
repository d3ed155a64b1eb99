//! Tests of the built program. Those under `lab` need root, and are ignored unless asked for.

mod apply;
mod authorities;
mod cli;
mod config;
mod faults;
mod hardening;
mod lab;
mod reconfigure;
mod sandbox;
mod scripts;
mod support;
mod token;
mod upkeep;
