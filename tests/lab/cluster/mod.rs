//! Agent and coordinator as processes, against a real control plane.

mod commands;
mod modes;
mod publishing;
mod restarts;
mod trust;
mod volumes;
