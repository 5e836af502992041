//! One node, without Kubernetes.

mod agent;
mod buses;
mod crashes;
mod encryption;
mod filesystems;
mod iscsi;
mod lvm;
mod partitions;
mod random_tables;
mod refusals;
mod stacks;
mod tables;
mod watching;
