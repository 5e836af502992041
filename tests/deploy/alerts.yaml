rule_files: [../../deploy/chart/files/alerts.yaml]
tests:
  - name: lasting trouble fires, and passing or ordinary states do not
    interval: 1m
    input_series:
      - {series: 'volgrow_volume_state{volume="a",phase="Failed",reason="StepFailed"}', values: 1x60}
      - {series: 'volgrow_volume_state{volume="brief",phase="Failed",reason="StepFailed"}', values: 1x5 stale}
      - {series: 'volgrow_volume_state{volume="b",phase="Refused",reason="ReadOnly"}', values: 1x60}
      - {series: 'volgrow_volume_state{volume="idle",phase="Refused",reason="NotMounted"}', values: 1x60}
      - {series: 'volgrow_volume_state{volume="c",phase="AwaitingApproval",reason="AwaitingApproval"}', values: 1x60}
      - {series: 'volgrow_volume_state{volume="d",phase="Refused",reason="PolicyLimitReached"}', values: 1x60}
      - {series: 'volgrow_coordinator_volumes_refused{reason="ExpansionNotAllowed"}', values: 2x60}
      - {series: volgrow_volumes_overstated, values: 0x9 2x50}
    alert_rule_test:
      - {eval_time: 5m, alertname: VolgrowGrowthFailing}
      - eval_time: 11m
        alertname: VolgrowGrowthFailing
        exp_alerts:
          - exp_labels: {severity: warning, volume: a, reason: StepFailed}
            exp_annotations: {summary: Growth of a keeps failing (StepFailed).}
      - eval_time: 31m
        alertname: VolgrowGrowthRefused
        exp_alerts:
          - exp_labels: {severity: warning, volume: b, reason: ReadOnly}
            exp_annotations: {summary: b cannot grow (ReadOnly).}
      - eval_time: 31m
        alertname: VolgrowCoordinatorRefused
        exp_alerts:
          - exp_labels: {severity: warning, reason: ExpansionNotAllowed}
            exp_annotations: {summary: 2 volumes cannot grow (ExpansionNotAllowed). See kubectl volgrow status -A.}
      - eval_time: 2m
        alertname: VolgrowLimitReached
        exp_alerts:
          - exp_labels: {severity: warning, volume: d}
            exp_annotations: {summary: "d has reached its volgrow.io/max-size, and grows no further."}
      - {eval_time: 31m, alertname: VolgrowVolumeOverstated}
      - eval_time: 41m
        alertname: VolgrowVolumeOverstated
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 2 PVs state more than they have. See kubectl volgrow status -A.}
  - name: an agent is missing only if it reports to no coordinator
    interval: 1m
    input_series:
      - {series: 'volgrow_nodes_with_volumes{pod="one"}', values: 3x60}
      - {series: 'volgrow_nodes_with_volumes{pod="two"}', values: 3x60}
      - {series: 'volgrow_nodes_reporting{pod="one"}', values: 2x60}
      - {series: 'volgrow_nodes_reporting{pod="two"}', values: 1x20 0x40}
      - {series: volgrow_agents_connected, values: 2x40 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: VolgrowAgentMissing}
      - eval_time: 40m
        alertname: VolgrowAgentMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "1 nodes have volumes, but no agent that reports."}
      - {eval_time: 40m, alertname: VolgrowCoordinatorMissing}
      - eval_time: 60m
        alertname: VolgrowCoordinatorMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No coordinator is up. Volumes still grow, but PVs and claims do not follow."}
