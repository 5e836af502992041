//! `VOLGROW_` variables that are misspelt. A flag that is gets an error, but a variable would be ignored in silence.

use std::collections::BTreeSet;

const PREFIX: &str = "VOLGROW_";
/// The project's own scripts read this one, and then start volgrow.
const OF_SCRIPTS: &str = "VOLGROW_CACHE";
/// Kubernetes gives each pod variables with these in their names, for each Service beside it.
const OF_SERVICES: [&str; 2] = ["_PORT", "_SERVICE_"];

/// A sentence for each of `names` that is no variable of `command`'s, and is close to one.
pub fn slips(command: &clap::Command, names: impl Iterator<Item = String>) -> Vec<String> {
    let flags = command
        .get_subcommands()
        .chain([command])
        .flat_map(clap::Command::get_arguments);
    let known: BTreeSet<_> = flags.filter_map(|flag| flag.get_env()?.to_str()).collect();
    let sentence = |name: String| {
        Some(format!(
            "{name} is no setting of volgrow's, and has no effect. Did you mean {}?",
            likely(&name, &known)?
        ))
    };
    let is_suspect = |name: &String| {
        is_meant_for_volgrow(name)
            && name != OF_SCRIPTS
            && !known.contains(name.as_str())
            && !OF_SERVICES.iter().any(|sign| name.contains(sign))
    };
    names.filter(is_suspect).filter_map(sentence).collect()
}

/// Comparing every variable of the environment with every flag would take most of the program's start.
fn is_meant_for_volgrow(name: &str) -> bool {
    let start: String = name.chars().take(PREFIX.len()).collect();
    strsim::osa_distance(&start.to_ascii_uppercase(), PREFIX) <= 2
}

fn likely<'a>(name: &str, known: &BTreeSet<&'a str>) -> Option<&'a str> {
    let name = name.to_ascii_uppercase();
    let closeness = |candidate: &&'a str| {
        let (typed, meant) = (name.strip_prefix(PREFIX), &candidate[PREFIX.len()..]);
        let distance = strsim::damerau_levenshtein(&name, candidate);
        let has_more_words = |longer: &str, shorter: &str| {
            longer.starts_with(&format!("{shorter}_")) || longer.ends_with(&format!("_{shorter}"))
        };
        let shares_words =
            typed.is_some_and(|typed| has_more_words(typed, meant) || has_more_words(meant, typed));
        (distance <= (meant.len() / 4).clamp(1, 3) || shares_words)
            .then_some((distance, *candidate))
    };
    known
        .iter()
        .filter_map(closeness)
        .min()
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn a_slip_is_answered_with_the_likely_name_and_nothing_else_is() {
        let command = crate::cli::Arguments::command();
        let said = |name: &str| slips(&command, [name.to_owned()].into_iter()).concat();
        for (typed, meant) in [
            ("VOLGROW_WACTH", "VOLGROW_WATCH"),
            ("VOLGROW_MAXSIZE", "VOLGROW_MAX_SIZE"),
            ("volgrow_dry_run", "VOLGROW_DRY_RUN"),
            ("VOLGORW_ENLARGE", "VOLGROW_ENLARGE"),
            ("VOLGROW_SNAPSHOT", "VOLGROW_SNAPSHOT_FIRST"),
            ("VOLGROW_MIN_FREE", "VOLGROW_AUTOGROW_MIN_FREE"),
        ] {
            assert!(
                said(typed).ends_with(&format!("{meant}?")),
                "{typed}: {}",
                said(typed)
            );
        }
        for name in [
            "VOLGROW_WATCH",
            "VOLGROW_COORDINATOR_SERVICE_HOST",
            "VOLGROW_COORDINATOR_PORT_7460_TCP",
            "VOLGROW_CACHE",
            "PATH",
        ] {
            assert_eq!(said(name), "");
        }
    }
}
