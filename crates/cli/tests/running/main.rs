//! The commands that run models and keep the cache, driven as a user drives them.

mod bad_input;
mod batch;
mod bench;
mod cache;
mod chat;
mod check;
mod compat;
mod complete;
mod cuda_engine;
mod cuda_stand_in;
mod devices;
mod embed;
mod keys;
mod models;
mod overrides;
mod reasoning;
mod sampling;
mod sandbox;
mod server;
mod steering;
mod tokenize;
mod transcribe;
