groups:
  - name: volgrow
    rules:
      - alert: VolgrowGrowthFailing
        expr: max by (volume, reason) (volgrow_volume_state{phase="Failed"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Growth of {{ $labels.volume }} keeps failing ({{ $labels.reason }})."
      - alert: VolgrowGrowthRefused
        # A volume that no pod has mounted, or that shares its filesystem, is ordinary. A limit has its own alert.
        expr: max by (volume, reason) (volgrow_volume_state{phase="Refused", reason!~"NotMounted|SharedFilesystem|PolicyLimitReached"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} cannot grow ({{ $labels.reason }})."
      - alert: VolgrowCoordinatorRefused
        expr: max by (reason) (volgrow_coordinator_volumes_refused) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} volumes cannot grow ({{ $labels.reason }}). See kubectl volgrow status -A."
      - alert: VolgrowLimitReached
        expr: max by (volume) (volgrow_volume_state{reason="PolicyLimitReached"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} has reached its volgrow.io/max-size, and grows no further."
      - alert: VolgrowVolumeOverstated
        expr: max(volgrow_volumes_overstated) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} PVs state more than they have. See kubectl volgrow status -A."
      - alert: VolgrowAgentMissing
        # Each agent reports to one coordinator, so a node is missing only if all of them miss it.
        expr: max(volgrow_nodes_with_volumes) - sum(volgrow_nodes_reporting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have volumes, but no agent that reports."
      - alert: VolgrowCoordinatorMissing
        expr: absent(volgrow_agents_connected)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No coordinator is up. Volumes still grow, but PVs and claims do not follow.
