//! Clients, the runtime's life and Rust handlers, on the backend that `WARPMAIL_TEST_BACKEND` names.

mod back_pressure;
mod lanes;
mod lifecycle;
mod round_trips;
mod settings;
mod support;
mod tickets;
mod verbs;
