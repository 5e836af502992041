//! Pure: from a PV, its claim and the agent's report to the writes that make them agree.

mod request;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use self::request::Next;
use crate::{
    cluster::{
        self, Claim, Class, Condition, DiskLabels, LastGrowth, Placement, Source, Status, Volume, events::Notice,
    },
    model::{Bytes, Finding, Mode, Phase, Reason, Report, Sources, capacity, quantity, text::digest},
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Rights {
    pub raise_requests: bool,
    pub autoresizer_annotations: bool,
}

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub volume: &'a Volume,
    pub claim: Option<&'a Claim>,
    pub class: Option<&'a Class>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Writes {
    pub claim_capacity: Option<Bytes>,
    /// Here and below, `Some(None)` removes it.
    pub condition: Option<Option<Condition>>,
    pub request: Option<Bytes>,
    /// Each is for the PV and for its claim.
    pub notices: Vec<Notice>,
    pub node_label: Option<Option<String>>,
    pub disk_labels: Option<DiskLabels>,
    pub capacity: Option<Bytes>,
    pub status: Option<Option<Status>>,
}

impl Subject<'_> {
    fn sources(self) -> Sources {
        self.volume.sources(self.class.map(|class| &class.annotations), self.claim)
    }

    /// Whether an administrator has handed this attachable volume to volgrow.
    pub fn is_opted_in(self, rights: Rights) -> bool {
        let (volume, sources) = (self.volume, self.sources());
        // A class is changed by deleting it and making it again, and a cool-down must outlast that.
        let was_raised = volume.status.as_ref().is_some_and(|status| status.last_request.is_some());
        let class_is_away = volume.class.is_some() && self.class.is_none() && was_raised;
        let autogrows =
            volume.is_csi() && !volume.is_block && sources.mentions_autogrow(rights.autoresizer_annotations);
        sources.mode_is_set() || autogrows || class_is_away
    }
}

/// `report` is from the agent on the node in `placement`.
pub fn decide(
    subject: Subject,
    placement: &Placement,
    report: Option<&Report>,
    rights: Rights,
    now: Timestamp,
) -> Writes {
    let (volume, claim) = (subject.volume, subject.claim.filter(|claim| subject.volume.is_bound_to(claim)));
    let label = if let Placement::On(node) = placement { Some(cluster::node_label(node)) } else { None };
    let mut writes = Writes { node_label: (label != volume.node_label).then_some(label), ..Writes::default() };
    if *placement == Placement::Nowhere && matches!(volume.source, Some(Source::Attached(_))) {
        writes.status = volume.status.as_ref().map(|_| None);
        writes.condition = claim.and_then(|claim| claim.condition.as_ref()).map(|_| None);
    }
    if let Some(status) = request::confirm(Subject { claim, ..subject }, now).filter(|_| writes.status.is_none()) {
        return Writes { status: Some(Some(status)), ..writes };
    }
    let own = without_an_agent(volume, placement, now);
    let Some(report) = own.as_ref().or(report).filter(|report| report.uid == volume.uid) else { return writes };
    // The driver writes to both objects, and its figures run ahead of the node's.
    let agent_stands_back = report.finding.as_ref().is_some_and(|finding| finding.reason == Reason::DriverExpanding);
    if agent_stands_back || (volume.is_csi() && claim.is_some_and(|claim| claim.awaits_driver)) {
        return writes;
    }
    let observed_at = timestamp(report.observed_at);
    // The agent has since reported to another coordinator.
    if volume.status.as_ref().is_some_and(|stored| stored.observed_at > observed_at) {
        return writes;
    }

    let labels = report.hardware.as_ref().filter(|_| matches!(volume.source, Some(Source::Local(_))));
    writes.disk_labels = labels.map(cluster::disk_labels).filter(|labels| *labels != volume.disk_labels);
    let figure = |measured| capacity::figure(measured, claim.and_then(|claim| claim.request));
    let sizes = report.sizes.as_ref();
    let measured = sizes.and_then(|sizes| sizes.capacity);
    let published = measured.filter(|_| sizes.is_some_and(|sizes| sizes.publish)).map(figure);
    writes.capacity = published.filter(|published| Some(*published) > volume.capacity);
    writes.claim_capacity = published.filter(|published| claim.is_some_and(|claim| Some(*published) > claim.capacity));

    let (mut phase, mut finding) = judge(report, measured, volume.capacity);
    let mut last_request = volume.status.as_ref().and_then(|stored| stored.last_request);
    match report.shortage.and_then(|shortage| request::next(Subject { claim, ..subject }, shortage, rights, now)) {
        Some(Next::Record(record)) => last_request = Some(record),
        Some(Next::Raise(size, obstacle)) => {
            writes.request = Some(size);
            if obstacle.is_some() {
                (phase, finding) = (Phase::Refused, obstacle);
            }
        }
        Some(Next::Wait(obstacle)) => (phase, finding) = (Phase::Refused, Some(obstacle)),
        None => {}
    }
    let last_growth = announce_growth(&mut writes, volume, report, figure);
    let status = Status {
        version: Status::VERSION,
        phase,
        reason: finding.as_ref().map(|finding| finding.reason.to_string()),
        message: finding.as_ref().map(|finding| finding.message.clone()),
        mode: report.mode,
        disks: sizes.map(|sizes| sizes.disks.clone()).unwrap_or_default(),
        disk_bytes: sizes.map(|sizes| sizes.disk),
        device_bytes: sizes.map(|sizes| sizes.device),
        filesystem: sizes.and_then(|sizes| Some(sizes.filesystem.as_ref()?.0.clone())),
        filesystem_bytes: sizes.and_then(|sizes| Some(sizes.filesystem.as_ref()?.1)),
        capacity_bytes: measured,
        last_growth,
        last_request,
        observed_at,
    };
    if let Some(finding) = finding.as_ref().filter(|finding| finding.reason != Reason::Disabled)
        && volume.status.as_ref().is_none_or(|stored| stored.reason != status.reason)
    {
        writes.notices.push(Notice {
            id: digest(&format!("{} {observed_at} {finding}", volume.uid)),
            warning: !matches!(phase, Phase::Ready | Phase::AwaitingApproval) && finding.reason != Reason::NotMounted,
            reason: finding.reason.to_string(),
            message: finding.message.clone(),
        });
    }
    writes.condition = claim.and_then(|claim| condition(claim, report, finding, now)).map(Some);
    // New labels bring the date forward too, or a coordinator with an older report would put the old ones back.
    let is_news =
        writes.disk_labels.is_some() || volume.status.as_ref().is_none_or(|stored| stored.differs_from(&status));
    writes.status = is_news.then_some(Some(status));
    writes
}

/// A report that has just arrived is the latest word on its volume, whatever its node's clock says.
pub fn date_on_arrival(report: &mut Report, volume: Option<&Volume>) {
    if let Some(stored) = volume.and_then(|volume| volume.status.as_ref()) {
        report.observed_at = report.observed_at.max(SystemTime::from(stored.observed_at) + Duration::from_millis(1));
    }
}

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}

/// The reason in the PV's status, if it is a refusal that only the coordinator knows of.
pub fn own_refusal(volume: &Volume) -> Option<Reason> {
    let stored = volume.status.as_ref().filter(|status| status.phase == Phase::Refused)?.reason.as_deref()?;
    let own: &[Reason] = match volume.node_label {
        None => &[Reason::SharedDevice],
        Some(_) if volume.is_csi() => &[Reason::ExpansionNotAllowed, Reason::WaitingForDisk],
        Some(_) => &[],
    };
    own.iter().copied().find(|reason| reason.as_str() == stored)
}

/// What there is to say of a volume that no one agent has.
fn without_an_agent(volume: &Volume, placement: &Placement, now: Timestamp) -> Option<Report> {
    let (reason, message) = match (placement, volume.is_csi()) {
        (Placement::Several, _) => (
            Reason::SharedDevice,
            "The PV is attached to several nodes, or its affinity matches several, and volgrow never grows a volume that they may share. Grow it by hand.",
        ),
        (Placement::Detached, true) => {
            (Reason::NotMounted, "The volume is attached to no node. It can grow once a pod uses it.")
        }
        (Placement::Detached, false) => (
            Reason::NotMounted,
            "Kubernetes records no attachment for this kind of volume. Give the PV a node affinity that matches one node.",
        ),
        (Placement::Nowhere | Placement::On(_), _) => return None,
    };
    Some(Report {
        name: volume.name.clone(),
        uid: volume.uid.clone(),
        path: String::new(),
        mode: Mode::Off,
        phase: Phase::Refused,
        finding: Some(Finding::new(reason, message)),
        sizes: None,
        shortage: None,
        hardware: None,
        growths: Vec::new(),
        observed_at: volume.status.as_ref().map_or(now, |stored| stored.observed_at).into(),
    })
}

/// Adds to the agent's verdict what only the PV shows: that it states more than is there.
fn judge(report: &Report, measured: Option<Bytes>, stated: Option<Bytes>) -> (Phase, Option<Finding>) {
    let overstated = measured.zip(stated).filter(|(measured, stated)| capacity::is_overstated(*measured, *stated));
    let Some((measured, stated)) = overstated.filter(|_| report.phase != Phase::Growing) else {
        return (report.phase, report.finding.clone());
    };
    let fact = format!("The PV states {}, but the volume has {measured}.", quantity::format(stated));
    match &report.finding {
        // What stands in the way is the more useful reason: clearing it may settle both.
        Some(finding) if !finding.reason.is_advisory() => {
            (report.phase, Some(Finding::new(finding.reason, format!("{} {fact}", finding.message))))
        }
        _ => (
            Phase::Overstated,
            Some(Finding::new(Reason::Overstated, format!("{fact} Enlarge its disk, or lower the PV's capacity."))),
        ),
    }
}

/// Adds a notice for each growth that the PV does not record yet, and returns the latest.
fn announce_growth(
    writes: &mut Writes,
    volume: &Volume,
    report: &Report,
    figure: impl Fn(Bytes) -> Bytes,
) -> Option<LastGrowth> {
    let mut last = volume.status.as_ref().and_then(|stored| stored.last_growth);
    let mut announce = |growth: LastGrowth, reason: &str, message: String| {
        let id = digest(&format!("{} {} {}", volume.uid, growth.to_bytes.0, growth.at));
        writes.notices.push(Notice { id, warning: false, reason: reason.to_owned(), message });
        Some(growth)
    };
    let mut explained = false;
    for growth in &report.growths {
        let growth = LastGrowth { from_bytes: growth.from, to_bytes: growth.to, at: timestamp(growth.at) };
        explained |= writes.capacity == Some(figure(growth.to_bytes));
        if last.is_none_or(|last| growth.at > last.at || growth.to_bytes > last.to_bytes) {
            let [from, to] = [growth.from_bytes, growth.to_bytes].map(|size| quantity::format(figure(size)));
            last = announce(growth, "VolumeGrown", format!("Grew from {from} to {to}, with no restart."));
        }
    }
    // It was grown by hand, is a Block volume, or was grown by an agent that died before it could say so.
    if let (Some(from), Some(to), false) = (volume.capacity, writes.capacity, explained) {
        let message = format!(
            "Capacity raised from {} to {}, as measured on the node.",
            quantity::format(from),
            quantity::format(to)
        );
        last = announce(
            LastGrowth { from_bytes: from, to_bytes: to, at: timestamp(report.observed_at) },
            "CapacityRaised",
            message,
        );
    }
    last
}

/// The claim's condition, if it has to change.
fn condition(claim: &Claim, report: &Report, finding: Option<Finding>, now: Timestamp) -> Option<Condition> {
    let (status, reason, message) = match (finding, report.mode) {
        (Some(finding), _) => (finding.reason.is_advisory(), finding.reason.to_string(), finding.message),
        _ if report.phase == Phase::Ready && report.sizes.as_ref().is_some_and(|sizes| sizes.capacity.is_none()) => {
            (true, "Ready".to_owned(), "The volume's driver grows it when its request is raised.".to_owned())
        }
        (None, Mode::Auto) => (true, "Ready".to_owned(), "The volume grows with its disk, with no restart.".to_owned()),
        (None, _) => (
            true,
            "Ready".to_owned(),
            "The volume can grow with no restart. A larger disk or request waits for approval.".to_owned(),
        ),
    };
    let unchanged_since =
        claim.condition.as_ref().filter(|stored| stored.status == status).map(|stored| stored.since.clone());
    let condition = Condition { status, reason, message, since: unchanged_since.unwrap_or(Some(Time(now))) };
    (claim.condition.as_ref() != Some(&condition)).then_some(condition)
}
