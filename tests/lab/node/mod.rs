//! One node, without Kubernetes.

mod agent;
mod buses;
mod crashes;
mod encryption;
mod filesystems;
mod installers;
mod iscsi;
mod lvm;
mod lvm_races;
mod partitions;
mod random_tables;
mod refusals;
mod stacks;
mod suspension;
mod tables;
mod watching;
