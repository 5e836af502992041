//! What may be written, and when.

use std::time::Duration;

use super::*;

const AUTO: Pairs = &[(MODE, "auto")];
const MANUAL: Pairs = &[(MODE, "manual")];
const OFF: Pairs = &[(MODE, "off")];

#[test]
fn a_larger_disk_is_followed_only_as_the_kind_and_the_mode_allow() {
    // The columns: what an event, a rescan and an approval each lead to.
    let cases: [(Kind, bool, Pairs, Pairs, [&str; 3]); 12] = [
        (
            Kind::Local,
            false,
            AUTO,
            &[],
            ["filesystem", "filesystem", "filesystem"],
        ),
        (Kind::Local, false, MANUAL, &[], ["-", "-", "filesystem"]),
        (Kind::Local, false, &[], &[], ["-", "-", "filesystem"]),
        (Kind::Local, false, OFF, &[], ["-", "-", "Disabled"]),
        (Kind::Local, false, &[], AUTO, ["-", "-", "filesystem"]),
        (Kind::Local, false, AUTO, OFF, ["-", "-", "Disabled"]),
        (
            Kind::Local,
            false,
            &[(MODE, "on")],
            &[],
            ["-", "-", "InvalidPolicy"],
        ),
        (Kind::Local, true, &[], AUTO, ["-", "-", "Disabled"]),
        (
            Kind::HostPath,
            false,
            &[],
            &[],
            ["-", "-", "SharedFilesystem"],
        ),
        (
            Kind::HostPath,
            false,
            AUTO,
            &[],
            ["filesystem", "filesystem", "filesystem"],
        ),
        (Kind::Csi, false, &[], AUTO, ["-", "Disabled", "Disabled"]),
        (
            Kind::InTree,
            false,
            AUTO,
            &[],
            ["filesystem", "filesystem", "filesystem"],
        ),
    ];
    for (kind, is_block, class, claim, expected) in cases {
        let assignment = assigned(
            &Volume {
                is_block,
                ..volume(kind, class, claim)
            },
            Some(whole_filesystem()),
        );
        let observation = on_disk(gib(2));

        let triggers = [
            Trigger::Event,
            Trigger::Rescan,
            approval(&assignment, &observation),
        ];
        let decisions = triggers.map(|trigger| decided(&assignment, &observation, &trigger));

        assert_eq!(
            decisions, expected,
            "{kind:?} {is_block} {class:?} {claim:?}"
        );
    }
}

#[test]
fn autogrow_is_consent_to_take_free_extents_and_to_nothing_else() {
    let with = |mode: Pairs<'static>| [AUTOGROW_ON, mode].concat();
    let cases = [
        (with(&[]), gib(4), "lvm-lv filesystem"),
        (with(&[]), gib(1), "-"),
        (with(MANUAL), gib(4), "-"),
        (with(OFF), gib(4), "-"),
        (with(AUTO), gib(1), "lvm-pv lvm-lv filesystem"),
        (vec![(AUTOGROW, "true")], gib(4), "-"),
    ];
    for (class, group, expected) in cases {
        let observation = short(on_lv(group, gib(8)));

        assert_eq!(
            decided(&local(&class), &observation, &Trigger::Event),
            expected,
            "{class:?} {group}"
        );
    }
}

#[test]
fn autogrow_stops_with_the_claim_and_no_drivers_volume_is_extended() {
    let class = [AUTOGROW_ON, AUTO].concat();
    let unbound = Volume {
        stated: None,
        ..volume(Kind::Local, &class, &[])
    };
    let expanding = Volume {
        driver_at_work: true,
        ..volume(Kind::Csi, &class, &[])
    };
    for volume in [unbound, expanding, volume(Kind::Csi, &class, &[])] {
        let assignment = assigned(&volume, Some(whole_filesystem()));

        assert_eq!(
            decided(&assignment, &short(on_lv(gib(4), gib(4))), &Trigger::Event),
            "-",
            "{volume:?}"
        );
    }
}

#[test]
fn a_raised_request_needs_the_mode_and_a_filesystem_of_its_own() {
    let cases = [
        (AUTO, whole_filesystem(), "lvm-lv filesystem"),
        (AUTOGROW_ON, whole_filesystem(), "-"),
        (AUTO, directory(), "-"),
    ];
    for (class, site, expected) in cases {
        let assignment = assigned(
            &Volume {
                request: Some(gib(2)),
                ..volume(Kind::Local, class, &[])
            },
            Some(site),
        );

        assert_eq!(
            decided(&assignment, &on_lv(gib(4), gib(4)), &Trigger::Event),
            expected,
            "{class:?}"
        );
    }
}

#[test]
fn a_shared_filesystem_gets_the_least_that_its_volumes_allow() {
    let cases = [
        (AUTO, Ok(Mode::Auto)),
        (MANUAL, Ok(Mode::Manual)),
        (OFF, Err(Reason::SharedFilesystem)),
        (&[], Err(Reason::SharedFilesystem)),
    ];
    for (neighbours_class, expected) in cases {
        let own = volume(Kind::Local, AUTO, &[]);
        let neighbour = Volume {
            name: "neighbour".into(),
            ..volume(Kind::Local, neighbours_class, &[])
        };

        let assignment = assign(
            &flags(),
            &[(&own, Some(directory())), (&neighbour, Some(directory()))],
        )
        .remove(0)
        .unwrap()
        .assignment;

        assert_eq!(assignment.mode.map_err(|off| off.reason), expected);
    }
}

#[test]
fn nothing_is_assigned_while_a_neighbour_has_not_been_read() {
    let own = volume(Kind::Local, AUTO, &[]);
    let unread = Volume {
        sources: None,
        ..own.clone()
    };

    assert!(
        assign(
            &flags(),
            &[(&own, Some(directory())), (&unread, Some(directory()))]
        )
        .iter()
        .all(Option::is_none)
    );
}

#[test]
fn a_link_inside_another_volume_is_unsafe() {
    let own = volume(Kind::Local, AUTO, &[]);
    let tenants = Volume {
        name: "tenants".into(),
        ..own.clone()
    };
    let links = vec![Place {
        filesystem: FILESYSTEM,
        path: "/link".into(),
    }];
    let behind_link = Site {
        space: DeviceId { major: 8, minor: 2 },
        contents: None,
        links,
        ..whole_filesystem()
    };

    let assigned = assign(
        &flags(),
        &[
            (&own, Some(behind_link)),
            (&tenants, Some(whole_filesystem())),
        ],
    );

    let reasons: Vec<_> = assigned
        .into_iter()
        .map(|one| one.unwrap().unsafe_path.map(|why| why.reason))
        .collect();
    assert_eq!(reasons, [Some(Reason::UnsafePath), None]);
}

#[test]
fn an_approval_names_one_plan_of_one_pv() {
    let (assignment, shown) = (local(MANUAL), on_disk(gib(2)));
    let trigger = approval(&assignment, &shown);
    let recreated = Assignment {
        uid: "other".into(),
        ..assignment.clone()
    };

    assert_eq!(
        decided(&assignment, &on_disk(gib(3)), &trigger),
        "VolumeChanged"
    );
    assert_eq!(decided(&recreated, &shown, &trigger), "VolumeChanged");
}

#[test]
fn a_failure_is_retried_after_a_back_off_or_at_once_if_asked_or_changed() {
    let (assignment, observation, start) = (local(AUTO), on_disk(gib(2)), Instant::now());
    let mut memory = Memory::default();
    let mut fail = || {
        let mut outcome = Outcome {
            error: Some(Finding::new(Reason::StepFailed, "")),
            ..untried(&assignment, &observation)
        };
        memory
            .record(&assignment, &mut outcome, true, start)
            .unwrap()
            - start
    };
    assert_eq!(
        [fail(), fail(), fail()].map(|delay| delay.as_secs()),
        [1, 2, 4]
    );

    let writes = |observation: &Observation, trigger, seconds| {
        let now = start + Duration::from_secs(seconds);
        matches!(
            decide(&assignment, &memory, observation, &trigger, now),
            Decision::Write(_)
        )
    };

    assert!(!writes(&observation, Trigger::Event, 3) && writes(&observation, Trigger::Event, 5));
    assert!(
        writes(&observation, Trigger::Rescan, 0) && writes(&on_disk(gib(3)), Trigger::Event, 0)
    );
}

#[test]
fn a_failure_that_left_nothing_to_do_is_over_at_the_next_pass() {
    let (assignment, grown, now) = (local(AUTO), on_disk(gib(1)), Instant::now());
    let mut memory = Memory::default();
    let mut failed = Outcome {
        error: Some(Finding::new(Reason::StepFailed, "")),
        ..untried(&assignment, &grown)
    };
    let next_pass = memory.record(&assignment, &mut failed, true, now).unwrap();

    let mut later = untried(&assignment, &grown);
    let pass_after = memory.record(&assignment, &mut later, false, next_pass);

    assert_eq!(
        (failed.error.is_some(), later.error, pass_after),
        (true, None, None)
    );
}

#[test]
fn only_a_managed_volumes_disks_are_asked() {
    let unmanaged = assigned(
        &volume(Kind::Csi, AUTOGROW_ON, &[]),
        Some(whole_filesystem()),
    );
    let first = |assignment: &Assignment, trigger, polls| {
        Memory::default().rescan(assignment, &trigger, polls)
    };

    assert_eq!(
        first(&local(MANUAL), Trigger::Event, true),
        Some(Rescan::Routine)
    );
    assert_eq!(first(&local(MANUAL), Trigger::Event, false), None);
    assert_eq!(
        first(&local(MANUAL), Trigger::Rescan, false),
        Some(Rescan::AndWait)
    );
    assert_eq!(first(&local(OFF), Trigger::Rescan, true), None);
    assert_eq!(first(&unmanaged, Trigger::Rescan, true), None);
}

#[test]
fn plain_dm_crypt_that_ends_early_grows_only_on_approval_even_in_auto_mode() {
    let mut observation = on_disk(gib(2));
    let disk = observation.stack.devices.remove(0);
    let crypt = crate::model::Crypt {
        format: "dm-crypt",
        offset: Bytes(0),
        sector_size: Bytes(512),
        key: crate::model::CryptKey::NotNeeded,
        has_neighbour: false,
        owns_device: false,
    };
    observation.stack.devices.push(Device {
        id: DeviceId {
            major: 253,
            minor: 0,
        },
        size: gib(1),
        layer: Layer::Crypt(crypt),
        below: vec![disk.clone()],
        ..disk
    });
    let assignment = local(&[(MODE, "auto")]);
    assert_eq!(decided(&assignment, &observation, &Trigger::Event), "-");
    assert_eq!(
        said(&assignment, &observation),
        "AwaitingApproval: AwaitingApproval"
    );
    assert_eq!(
        decided(
            &assignment,
            &observation,
            &approval(&assignment, &observation)
        ),
        "crypt filesystem"
    );
}
