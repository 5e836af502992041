//! A cloud that keeps a bill.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    future::pending,
};

use super::crash::{Crash, Point};
use crate::{
    enlarge::provider::{Caveat, Description, Failure, Provider, Target},
    model::{Budget, Bytes},
};

pub struct Cloud<'a> {
    pub crash: &'a Crash,
    pub habits: Cell<Habits>,
    /// The second that it is.
    pub now: Cell<u64>,
    pub disks: RefCell<BTreeMap<String, Disk>>,
    /// The billed calls that the world has yet to take note of.
    pub calls: RefCell<Vec<Call>>,
}

#[derive(Clone, Copy)]
pub struct Habits {
    /// How long an enlargement takes to reach the node, in seconds.
    pub takes: u64,
    pub budget: Option<Budget>,
    /// It makes each size a multiple of this, and does not say so.
    pub rounds_to: Bytes,
    pub refuses: bool,
    /// As on EBS, a disk is busy for [`settling_time`] after each change.
    pub settles: bool,
}

#[derive(Default)]
pub struct Disk {
    pub size: Bytes,
    pub snapshots: BTreeSet<String>,
    pub busy_until: u64,
}

/// In seconds: six hours for each TiB, as AWS says that it can take, and at least five minutes.
pub fn settling_time(size: Bytes) -> u64 {
    (size.count(Bytes::GIB) * 6 * 3600 / 1024).max(300)
}

pub enum Call {
    Snapshot {
        disk: String,
    },
    /// `asked` is the size that was asked for, and `to` the one that was given.
    Enlarge {
        disk: String,
        from: Bytes,
        asked: Bytes,
        to: Bytes,
    },
}

impl<'a> Cloud<'a> {
    pub fn new(crash: &'a Crash) -> Self {
        let habits = Habits {
            takes: 30,
            budget: None,
            rounds_to: Bytes::GIB,
            refuses: false,
            settles: false,
        };
        Self {
            crash,
            habits: Cell::new(habits),
            now: Cell::new(0),
            disks: RefCell::default(),
            calls: RefCell::default(),
        }
    }

    /// A call that never ends is how the enlarger's store knows a crash.
    async fn end(&self, call: &str) {
        if self.crash.strikes(Point::ProviderCall, || {
            format!("the enlarger dies before it hears of its {call}")
        }) {
            pending().await
        }
    }
}

impl Provider for &Cloud<'_> {
    async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        let (id, disks) = (target.disk.label.clone(), self.disks.borrow());
        Ok(Description {
            size: disks[&id].size,
            snapshots: disks[&id].snapshots.len().try_into().ok(),
            budget: self.habits.get().budget,
            busy: (self.now.get() < disks[&id].busy_until)
                .then(|| "its last change is being completed".to_owned()),
            id,
            ..Description::default()
        })
    }

    async fn snapshot(&self, _: &Target, disk: &Description, id: &str) -> Result<Caveat, Failure> {
        if self
            .disks
            .borrow_mut()
            .get_mut(&disk.id)
            .unwrap()
            .snapshots
            .insert(id.to_owned())
        {
            self.calls.borrow_mut().push(Call::Snapshot {
                disk: disk.id.clone(),
            });
        }
        self.end("snapshot").await;
        Ok(None)
    }

    async fn enlarge(
        &self,
        _: &Target,
        disk: &Description,
        _: &str,
        asked: Bytes,
    ) -> Result<Bytes, Failure> {
        let habits = self.habits.get();
        if habits.refuses {
            return Err(Failure::Refused("quota exceeded".to_owned()));
        }
        let to = asked.ceil(habits.rounds_to);
        let from = std::mem::replace(
            &mut self.disks.borrow_mut().get_mut(&disk.id).unwrap().size,
            to,
        );
        assert!(
            to > from,
            "{} has {from}, and was to be enlarged to {to}",
            disk.id
        );
        if habits.settles {
            self.disks
                .borrow_mut()
                .get_mut(&disk.id)
                .unwrap()
                .busy_until = self.now.get() + settling_time(to);
        }
        self.calls.borrow_mut().push(Call::Enlarge {
            disk: disk.id.clone(),
            from,
            asked,
            to,
        });
        self.end("enlargement").await;
        Ok(asked)
    }
}
