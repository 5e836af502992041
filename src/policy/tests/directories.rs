//! Requests, autogrow and quotas of directories on a shared filesystem.

use super::*;

const AUTO: Pairs = &[(MODE, "auto")];
const SHARING: Pairs = &[(MODE, "auto"), (GROW_SHARED, "true"), (MAX_SIZE, "8Gi")];

/// A directory whose claim has 100 MiB.
fn raised(class: Pairs, request: u64) -> Volume {
    Volume {
        stated: Some(Bytes::mib(100)),
        request: Some(Bytes::mib(request)),
        ..volume(Kind::Local, class, &[])
    }
}

fn with_project(mut volume: Volume, id: &str) -> Volume {
    volume.sources.as_mut().unwrap().volume = [(PROJECT_ID, id)].into_iter().collect();
    volume
}

fn using(mut observation: Observation, used: u64) -> Observation {
    set_usage(&mut observation.stack, Bytes::mib(used));
    observation
}

fn with_quota(project: u32, limit: u64) -> Observation {
    let mut observation = using(on_disk(gib(1)), 0);
    observation.stack.quota = Some(Quota {
        project,
        hard: Bytes::mib(limit),
        ..Quota::default()
    });
    observation
}

fn granted(assignment: &Assignment, observation: &Observation) -> Option<u64> {
    let sizes = report(assignment, Ok(&untried(assignment, observation)))
        .sizes
        .unwrap();
    assert_eq!(sizes.capacity, None);
    Some(sizes.directory?.granted?.count(Bytes::MIB))
}

/// The first volume's, where both lie on one filesystem.
fn beside(first: &Volume, second: Volume) -> Assignment {
    let second = Volume {
        name: "other".into(),
        ..second
    };
    assign(
        &flags(),
        &[(first, Some(directory())), (&second, Some(directory()))],
    )
    .remove(0)
    .unwrap()
    .assignment
}

#[test]
fn a_raise_is_met_once_the_request_fits_and_the_difference_is_free() {
    for (class, request, used, expected, state) in [
        (AUTO, 600, 524, Some(600), "Ready: SharedFilesystem"),
        (
            AUTO,
            600,
            525,
            Some(100),
            "Refused: WaitingForDisk SharedFilesystem",
        ),
        (
            AUTO,
            1025,
            0,
            Some(100),
            "Refused: WaitingForDisk SharedFilesystem",
        ),
        (
            &[(MODE, "manual")],
            600,
            0,
            Some(600),
            "Ready: SharedFilesystem",
        ),
        (
            &[(MODE, "auto"), (MAX_SIZE, "300Mi")],
            600,
            0,
            Some(100),
            "Refused: PolicyLimitReached SharedFilesystem",
        ),
        (&[(MODE, "off")], 600, 0, None, "Disabled: Disabled"),
        (&[], 600, 0, None, "Refused: SharedFilesystem"),
    ] {
        let (assignment, observation) = (
            assigned(&raised(class, request), Some(directory())),
            using(on_disk(gib(1)), used),
        );
        assert_eq!(
            (
                granted(&assignment, &observation),
                said(&assignment, &observation).as_str()
            ),
            (expected, state),
            "{class:?}"
        );
    }
}

#[test]
fn extents_need_every_pvs_consent_and_stay_under_the_lowest_ceiling() {
    let observation = using(on_lv(gib(8), gib(8)), 900);
    for (own, other, steps) in [
        (SHARING, SHARING, "lvm-lv filesystem"),
        (SHARING, AUTO, "-"),
        (AUTO, SHARING, "-"),
        (SHARING, &[(MODE, "auto"), (GROW_SHARED, "true")], "-"),
        (
            SHARING,
            &[(MODE, "auto"), (GROW_SHARED, "true"), (MAX_SIZE, "1200Mi")],
            "-",
        ),
    ] {
        let assignment = beside(&raised(own, 600), raised(other, 100));
        assert_eq!(
            decided(&assignment, &observation, &Trigger::Event),
            steps,
            "{own:?} {other:?}"
        );
        assert!(!said(&assignment, &observation).starts_with("Ready"));
    }
    let by_tenant = volume(
        Kind::Local,
        &[(MODE, "auto"), (MAX_SIZE, "8Gi")],
        &[(GROW_SHARED, "true")],
    );
    let by_tenant = Volume {
        request: Some(gib(2)),
        ..by_tenant
    };
    assert_eq!(
        decided(
            &assigned(&by_tenant, Some(directory())),
            &observation,
            &Trigger::Event
        ),
        "-"
    );
}

#[test]
fn a_raise_takes_what_is_lacking_once_however_much_is_written_afterwards() {
    let assignment = assigned(&raised(SHARING, 600), Some(directory()));
    let (mut observation, mut memory) = (using(on_lv(gib(8), gib(8)), 900), Memory::default());

    for step in assignment.plan(&observation).steps {
        crate::plan::tests::simulate(&mut observation.stack, &step);
    }
    let gain = observation.stack.size().saturating_sub(gib(1));
    assert!((Bytes::mib(376)..Bytes::mib(480)).contains(&gain), "{gain}");
    memory.record(
        &assignment,
        &mut untried(&assignment, &using(observation.clone(), 900)),
        true,
        Instant::now(),
    );

    let later = Observation {
        met_request: memory.met_request(),
        ..using(observation, 1400)
    };
    assert_eq!(
        (
            decided(&assignment, &later, &Trigger::Event).as_str(),
            granted(&assignment, &later)
        ),
        ("-", Some(600))
    );
}

#[test]
fn only_the_quota_on_record_is_raised_or_published() {
    let recorded = |class| with_project(raised(class, 600), "7");
    let alone = |volume| assigned(&volume, Some(directory()));
    let mut shared = with_quota(7, 100);
    shared.stack.quota.as_mut().unwrap().is_shared = true;
    for (assignment, observation, steps, expected, state) in [
        (
            alone(recorded(SHARING)),
            with_quota(7, 100),
            "quota",
            Some(100),
            "Growing: SharedFilesystem",
        ),
        (
            alone(recorded(SHARING)),
            with_quota(7, 700),
            "-",
            Some(700),
            "Ready: SharedFilesystem",
        ),
        (
            alone(recorded(SHARING)),
            with_quota(7, 9000),
            "-",
            Some(600),
            "Ready: SharedFilesystem",
        ),
        (
            alone(recorded(AUTO)),
            with_quota(7, 100),
            "-",
            Some(100),
            "Refused: SharedFilesystem SharedFilesystem",
        ),
        (
            alone(raised(SHARING, 600)),
            with_quota(7, 100),
            "-",
            None,
            "Ready: SharedFilesystem",
        ),
        (
            alone(recorded(SHARING)),
            with_quota(8, 700),
            "-",
            None,
            "Refused: UnsafeQuota SharedFilesystem",
        ),
        (
            alone(recorded(SHARING)),
            with_quota(0, 0),
            "-",
            None,
            "Refused: UnsafeQuota SharedFilesystem",
        ),
        (
            alone(recorded(SHARING)),
            shared,
            "-",
            None,
            "Refused: UnsafeQuota SharedFilesystem",
        ),
        (
            beside(&recorded(SHARING), recorded(SHARING)),
            with_quota(7, 100),
            "-",
            None,
            "Refused: UnsafeQuota SharedFilesystem",
        ),
    ] {
        let found = (
            decided(&assignment, &observation, &Trigger::Event),
            granted(&assignment, &observation),
            said(&assignment, &observation),
        );
        assert_eq!(
            found,
            (steps.to_owned(), expected, state.to_owned()),
            "{:?}",
            observation.stack.quota
        );
    }
}

#[test]
fn autogrow_of_a_shared_filesystem_has_the_lowest_ceiling_and_no_tenants_tuning() {
    let class = [SHARING, &[(AUTOGROW, "true")]].concat();
    let tuned = volume(Kind::Local, &class, &[(MIN_FREE, "60%")]);
    let lower = raised(
        &[(MODE, "auto"), (GROW_SHARED, "true"), (MAX_SIZE, "3Gi")],
        100,
    );

    let rule = beside(&tuned, lower).autogrow.unwrap().rule;

    assert_eq!(
        (rule.ceiling.size, rule.min_free.of(gib(10))),
        (gib(3), gib(1))
    );
    assert_eq!(beside(&tuned, raised(AUTO, 100)).autogrow, None);
}

#[test]
fn on_a_filesystem_that_may_not_grow_a_request_that_fits_is_still_met() {
    let site = Site {
        is_on_node: true,
        ban: Some(Finding::new(Reason::NodeFilesystem, "")),
        ..directory()
    };
    let assignment = assigned(&raised(SHARING, 600), Some(site));
    let (roomy, full) = (using(on_disk(gib(1)), 0), using(on_lv(gib(8), gib(8)), 900));

    assert_eq!(
        (
            granted(&assignment, &roomy),
            said(&assignment, &roomy).as_str()
        ),
        (Some(600), "Ready: NodeFilesystem")
    );
    assert_eq!(decided(&assignment, &full, &Trigger::Event), "-");
    assert_eq!(
        said(&assignment, &full),
        "Refused: NodeFilesystem WaitingForDisk"
    );
}
