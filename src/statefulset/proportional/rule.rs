//! The `volgrow.io/proportional` annotation. Its arithmetic is cluster-proportional-autoscaler's.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    linear: Option<Linear>,
    ladder: Option<Ladder>,
    /// For a set with claims.
    #[serde(default)]
    pub allow_scale_down: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Linear {
    cores_per_replica: f64,
    nodes_per_replica: f64,
    min: u32,
    max: u32,
    prevent_single_point_failure: bool,
    include_unschedulable_nodes: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Ladder {
    cores_to_replicas: Vec<(u32, u32)>,
    nodes_to_replicas: Vec<(u32, u32)>,
    include_unschedulable_nodes: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub nodes: u32,
    pub cores: u32,
}

impl Rule {
    /// `Err` names the fault.
    pub fn parse(text: &str) -> Result<Self, String> {
        // Serde would also fill a struct from a list, by position.
        let value: serde_json::Value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        if !value.is_object() || value["linear"].is_array() || value["ladder"].is_array() {
            return Err(r#"it must be {"linear": {...}} or {"ladder": {...}}"#.to_owned());
        }
        let rule: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let fault = match (&rule.linear, &rule.ladder) {
            (Some(_), Some(_)) | (None, None) => "it must have exactly one of linear and ladder",
            (Some(linear), _)
                if linear.cores_per_replica < 0.0 || linear.nodes_per_replica < 0.0 =>
            {
                "coresPerReplica and nodesPerReplica cannot be negative"
            }
            (Some(linear), _)
                if linear.cores_per_replica == 0.0 && linear.nodes_per_replica == 0.0 =>
            {
                "linear needs coresPerReplica or nodesPerReplica"
            }
            (Some(linear), _) if linear.max != 0 && linear.max < linear.min => {
                "max is less than min"
            }
            (_, Some(ladder))
                if ladder.cores_to_replicas.is_empty() && ladder.nodes_to_replicas.is_empty() =>
            {
                "ladder needs coresToReplicas or nodesToReplicas"
            }
            _ => return Ok(rule),
        };
        Err(fault.to_owned())
    }

    pub fn replicas(&self, schedulable: Size, all: Size) -> i32 {
        let size = |include_unschedulable| {
            if include_unschedulable {
                all
            } else {
                schedulable
            }
        };
        let linear = self
            .linear
            .as_ref()
            .map(|linear| linear.replicas(size(linear.include_unschedulable_nodes)));
        let ladder = self.ladder.as_ref().map(|ladder| {
            let Size { nodes, cores } = size(ladder.include_unschedulable_nodes);
            climb(&ladder.cores_to_replicas, cores).max(climb(&ladder.nodes_to_replicas, nodes))
        });
        linear
            .or(ladder)
            .unwrap_or(0)
            .try_into()
            .unwrap_or(i32::MAX)
    }
}

impl Linear {
    fn replicas(&self, Size { nodes, cores }: Size) -> u32 {
        let by = |count: u32, per_replica: f64| {
            if per_replica == 0.0 {
                return 1;
            }
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "whole, not negative, and it saturates"
            )]
            let replicas = (f64::from(count) / per_replica).ceil() as u32;
            if self.max == 0 {
                replicas
            } else {
                replicas.min(self.max)
            }
            .max(self.min)
            .max(1)
        };
        let least = if self.prevent_single_point_failure && nodes > 1 {
            2
        } else {
            0
        };
        by(cores, self.cores_per_replica)
            .max(by(nodes, self.nodes_per_replica))
            .max(least)
    }
}

/// Below the lowest rung, that rung counts.
fn climb(rungs: &[(u32, u32)], count: u32) -> u32 {
    let reached = rungs
        .iter()
        .filter(|(from, _)| *from <= count)
        .max_by_key(|(from, _)| *from);
    reached
        .or_else(|| rungs.iter().min_by_key(|(from, _)| *from))
        .map_or(0, |(_, replicas)| *replicas)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replicas(rule: &str, nodes: u32, cores: u32) -> i32 {
        Rule::parse(rule).unwrap().replicas(
            Size { nodes, cores },
            Size {
                nodes: nodes + 10,
                cores,
            },
        )
    }

    #[test]
    fn linear_takes_the_larger_count_within_its_bounds() {
        let rule =
            r#"{"linear": {"coresPerReplica": 2, "nodesPerReplica": 1, "min": 2, "max": 100}}"#;
        assert_eq!(
            [(4, 13), (9, 4), (1, 1), (500, 1)].map(|(nodes, cores)| replicas(rule, nodes, cores)),
            [7, 9, 2, 100]
        );
        assert_eq!(
            replicas(r#"{"linear": {"nodesPerReplica": 2.5}}"#, 6, 99),
            3
        );
        assert_eq!(replicas(r#"{"linear": {"nodesPerReplica": 1}}"#, 0, 0), 1);
        assert_eq!(
            replicas(
                r#"{"linear": {"nodesPerReplica": 1, "includeUnschedulableNodes": true}}"#,
                1,
                0
            ),
            11
        );
        let spread =
            r#"{"linear": {"coresPerReplica": 256, "max": 1, "preventSinglePointFailure": true}}"#;
        assert_eq!((replicas(spread, 1, 4), replicas(spread, 2, 4)), (1, 2));
    }

    #[test]
    fn a_ladder_takes_the_highest_rung_reached() {
        let rule = r#"{"ladder": {"coresToReplicas": [[512, 5], [1, 1], [64, 3]], "nodesToReplicas": [[2, 0], [6, 4]]}}"#;
        assert_eq!(
            [(0, 0), (5, 63), (5, 64), (6, 400), (1, 512)]
                .map(|(nodes, cores)| replicas(rule, nodes, cores)),
            [1, 1, 3, 4, 5]
        );
        assert_eq!(
            replicas(r#"{"ladder": {"nodesToReplicas": [[0, 0], [6, 1]]}}"#, 5, 9),
            0
        );
    }

    #[test]
    fn a_fault_is_named() {
        for (rule, fault) in [
            ("linear", "not JSON"),
            ("[]", "it must be"),
            (r#"{"linear": [1, 1]}"#, "it must be"),
            ("{}", "exactly one"),
            (
                r#"{"linear": {"nodesPerReplicas": 1}}"#,
                "unknown field `nodesPerReplicas`",
            ),
            (
                r#"{"linear": {"nodesPerReplica": 1, "nodesPerReplica": 2}}"#,
                "duplicate field",
            ),
            (r#"{"linear": {"nodesPerReplica": -1}}"#, "negative"),
            (r#"{"linear": {"min": 3}}"#, "needs coresPerReplica"),
            (
                r#"{"linear": {"nodesPerReplica": 1, "min": 3, "max": 2}}"#,
                "less than min",
            ),
            (r#"{"ladder": {"nodesToReplicas": [[1, -1]]}}"#, "-1"),
            (r#"{"ladder": {}}"#, "needs coresToReplicas"),
        ] {
            let found = Rule::parse(rule).unwrap_err();
            assert!(found.contains(fault), "{rule}: {found}");
        }
    }
}
