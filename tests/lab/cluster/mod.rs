//! The daemons and the plugin as processes, against a real control plane.

mod alerts;
mod attached;
mod autogrow;
mod commands;
mod kept;
mod missing_agents;
mod modes;
mod pin;
mod proportional;
mod publishing;
mod requests;
mod resize;
mod restarts;
mod trust;
mod truth;
mod volumes;
