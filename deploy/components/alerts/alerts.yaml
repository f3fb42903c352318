# Generated from deploy/chart by make generate. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: epitaph
  namespace: "epitaph-system"
  labels:
    app.kubernetes.io/name: epitaph
spec:
  groups:
    - name: epitaph
      rules:
        - alert: EpitaphDiskFilling
          annotations:
            description: 'See: kubectl epitaph disk {{ $labels.node }}'
            runbook_url: docs/on-call.md#epitaphdiskfilling
            summary: '{{ $labels.filesystem }} of {{ $labels.node }} is past its warning level
              for {{ $labels.resource }}'
          expr: max by (node, filesystem, resource) (epitaph_agent_filesystem_warning{cause="level"})
            == 1
          for: 5m
          labels:
            severity: warning
        - alert: EpitaphEvictionAhead
          annotations:
            description: 'See: kubectl epitaph disk {{ $labels.node }}'
            runbook_url: docs/on-call.md#epitaphevictionahead
            summary: The kubelet of {{ $labels.node }} will evict for {{ $labels.resource
              }} within 30 minutes
          expr: max by (node, filesystem, resource) (epitaph_agent_filesystem_warning{cause="forecast"})
            == 1
          labels:
            severity: critical
        - alert: EpitaphNodePanicked
          annotations:
            description: 'See: kubectl epitaph panics --since 1h'
            runbook_url: docs/on-call.md#epitaphnodepanicked
            summary: A node's kernel has panicked
          expr: sum(increase(epitaph_node_verdicts_total{code="NodeKernelPanic"}[15m])) >
            0 or sum(epitaph_node_verdicts_total{code="NodeKernelPanic"} and on (instance)
            (time() - process_start_time_seconds < 900)) > 0
          labels:
            severity: warning
        - alert: EpitaphPanicBudgetSpent
          annotations:
            description: 'See: kubectl epitaph panics --since 1h'
            runbook_url: docs/on-call.md#epitaphpanicbudgetspent
            summary: More nodes have panicked than Epitaph may act on, and their pods are
              left running
          expr: sum(increase(epitaph_panics_over_budget_total[15m])) > 0
          labels:
            severity: critical
        - alert: EpitaphPanicStuck
          annotations:
            description: 'See: kubectl epitaph status'
            runbook_url: docs/on-call.md#epitaphpanicstuck
            summary: A node has panicked, and Epitaph keeps failing to deal with it
          expr: max(epitaph_panics_stuck) > 0
          labels:
            severity: critical
        - alert: EpitaphWritesDenied
          annotations:
            description: 'See: kubectl epitaph status'
            runbook_url: docs/on-call.md#epitaphwritesdenied
            summary: A policy or a webhook denies Epitaph's writes, so pods lack their verdicts
              or their retries
          expr: sum(increase(epitaph_writes_denied_total[15m])) > 0
          labels:
            severity: warning
        - alert: EpitaphCoverageLost
          annotations:
            description: 'See: kubectl epitaph status {{ $labels.node }}'
            runbook_url: docs/on-call.md#epitaphcoveragelost
            summary: A panic of {{ $labels.node }} would not be heard
          expr: max by (node) (epitaph_agent_netconsole_coverage{coverage="unproven"}) ==
            1
          for: 15m
          labels:
            severity: warning
        - alert: EpitaphSourceDegraded
          annotations:
            description: 'See: kubectl epitaph status {{ $labels.node }}'
            runbook_url: docs/on-call.md#epitaphsourcedegraded
            summary: The agent's source {{ $labels.source }} on {{ $labels.node }} is degraded
          expr: min by (node, source) (epitaph_agent_source_up{source!~"netconsole|lastgasp"})
            == 0
          for: 15m
          labels:
            severity: warning
        - alert: EpitaphAgentDown
          annotations:
            description: 'See: kubectl epitaph status {{ $labels.node }}'
            runbook_url: docs/on-call.md#epitaphagentdown
            summary: The agent on {{ $labels.node }} does not answer
          expr: max by (node) (up{job=~".*epitaph-agent"}) == 0
          for: 15m
          labels:
            severity: warning
        - alert: EpitaphNoLeader
          annotations:
            description: 'See: kubectl epitaph status'
            runbook_url: docs/on-call.md#epitaphnoleader
            summary: No aggregator leads, so no verdicts are given
          expr: absent(epitaph_leader == 1)
          for: 5m
          labels:
            severity: critical
        - alert: EpitaphEvidenceLost
          annotations:
            description: 'See: kubectl epitaph watch -A --kind loss'
            runbook_url: docs/on-call.md#epitaphevidencelost
            summary: A bound has dropped evidence, so some verdicts may be Unknown
          expr: sum(increase(epitaph_agent_spool_lost_events_total[15m])) > 0 or sum(increase(epitaph_agent_messages_dropped_total{reason="overflow"}[15m]))
            > 0
          labels:
            severity: warning
        - alert: EpitaphRecordsLost
          annotations:
            description: 'See: kubectl epitaph report -A'
            runbook_url: docs/on-call.md#epitaphrecordslost
            summary: Records of pods' deaths are being {{ $labels.cause }}, so the history
              lacks them
          expr: sum by (cause) (increase(epitaph_pod_records_lost_total{cause=~"refused|trimmed"}[15m]))
            > 0
          labels:
            severity: warning
        - alert: EpitaphPaused
          annotations:
            description: 'If the reason has passed: kubectl epitaph resume'
            runbook_url: docs/on-call.md#epitaphpaused
            summary: Epitaph has been paused for 4 hours, and acts on no panic
          expr: max(epitaph_paused) == 1
          for: 4h
          labels:
            severity: warning
        - alert: EpitaphNotificationsStuck
          annotations:
            description: Read the notifier's log
            runbook_url: docs/on-call.md#epitaphnotificationsstuck
            summary: The notifier cannot send to {{ $labels.receiver }}
          expr: max by (receiver) (epitaph_notifier_connected) == 0 or max by (receiver, replica)
            (epitaph_notifier_retrying) > 0
          for: 15m
          labels:
            severity: warning
    - name: epitaph.deaths
      rules:
        - expr: sum without (instance, pod, node, container, endpoint) ( last_over_time(epitaph_pod_terminations_total[5m])
            - last_over_time(epitaph_pod_terminations_total[1h] offset 5m) >= 0 or last_over_time(epitaph_pod_terminations_total[5m]))
          record: workload:epitaph_pod_terminations:increase5m
        - expr: sum_over_time(workload:epitaph_pod_terminations:increase5m[1h:5m])
          record: workload:epitaph_pod_terminations:increase1h
        - expr: sum without (code, class, pod_namespace, workload_kind, workload) (workload:epitaph_pod_terminations:increase1h)
          record: fault:epitaph_pod_terminations:increase1h
        - expr: sum without (fault) (fault:epitaph_pod_terminations:increase1h{fault=~"Node|Neighbor|Operator"}
            or 0 * fault:epitaph_pod_terminations:increase1h) / (sum without (fault) (fault:epitaph_pod_terminations:increase1h)
            > 0)
          record: cluster:epitaph_platform_terminations:ratio1h
