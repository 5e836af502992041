//! Agent and coordinator as processes, against a real control plane.

mod modes;
mod publishing;
mod restarts;
mod volumes;
