groups:
  - name: epitaph
    rules:
      # The agent raises this at --disk-warning-percent, 75 by default, not counting unused images.
      - alert: EpitaphDiskFilling
        expr: max by (node, filesystem, resource) (epitaph_agent_filesystem_warning{cause="level"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.filesystem }} of {{ $labels.node }} is past its warning level for {{ $labels.resource }}"
          description: "See: kubectl epitaph disk {{ $labels.node }}"
          runbook_url: docs/on-call.md#epitaphdiskfilling
      - alert: EpitaphEvictionAhead
        expr: max by (node, filesystem, resource) (epitaph_agent_filesystem_warning{cause="forecast"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The kubelet of {{ $labels.node }} will evict for {{ $labels.resource }} within 30 minutes"
          description: "See: kubectl epitaph disk {{ $labels.node }}"
          runbook_url: docs/on-call.md#epitaphevictionahead
      # increase() misses a panic that is already counted in a new leader's first scrape. The second clause catches it.
      - alert: EpitaphNodePanicked
        expr: >-
          sum(increase(epitaph_node_verdicts_total{code="NodeKernelPanic"}[15m])) > 0 or
          sum(epitaph_node_verdicts_total{code="NodeKernelPanic"} and on (instance) (time() - process_start_time_seconds < 900)) > 0
        labels: {severity: warning}
        annotations:
          summary: A node's kernel has panicked
          description: "See: kubectl epitaph panics --since 1h"
          runbook_url: docs/on-call.md#epitaphnodepanicked
      - alert: EpitaphPanicBudgetSpent
        expr: sum(increase(epitaph_panics_over_budget_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: More nodes have panicked than Epitaph may act on, and their pods are left running
          description: "See: kubectl epitaph panics --since 1h"
          runbook_url: docs/on-call.md#epitaphpanicbudgetspent
      - alert: EpitaphPanicStuck
        expr: max(epitaph_panics_stuck) > 0
        labels: {severity: critical}
        annotations:
          summary: A node has panicked, and Epitaph keeps failing to deal with it
          description: "See: kubectl epitaph status"
          runbook_url: docs/on-call.md#epitaphpanicstuck
      - alert: EpitaphWritesDenied
        expr: sum(increase(epitaph_writes_denied_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A policy or a webhook denies Epitaph's writes, so pods lack their verdicts or their retries
          description: "See: kubectl epitaph status"
          runbook_url: docs/on-call.md#epitaphwritesdenied
      - alert: EpitaphCoverageLost
        expr: max by (node) (epitaph_agent_netconsole_coverage{coverage="unproven"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A panic of {{ $labels.node }} would not be heard"
          description: "See: kubectl epitaph status {{ $labels.node }}"
          runbook_url: docs/on-call.md#epitaphcoveragelost
      - alert: EpitaphSourceDegraded
        expr: min by (node, source) (epitaph_agent_source_up{source!~"netconsole|lastgasp"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent's source {{ $labels.source }} on {{ $labels.node }} is degraded"
          description: "See: kubectl epitaph status {{ $labels.node }}"
          runbook_url: docs/on-call.md#epitaphsourcedegraded
      - alert: EpitaphAgentDown
        expr: max by (node) (up{job=~".*epitaph-agent"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer"
          description: "See: kubectl epitaph status {{ $labels.node }}"
          runbook_url: docs/on-call.md#epitaphagentdown
      - alert: EpitaphNoLeader
        expr: absent(epitaph_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No aggregator leads, so no verdicts are given
          description: "See: kubectl epitaph status"
          runbook_url: docs/on-call.md#epitaphnoleader
      - alert: EpitaphEvidenceLost
        expr: >-
          sum(increase(epitaph_agent_spool_lost_events_total[15m])) > 0 or
          sum(increase(epitaph_agent_messages_dropped_total{reason="overflow"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A bound has dropped evidence, so some verdicts may be Unknown
          description: "See: kubectl epitaph watch -A --kind loss"
          runbook_url: docs/on-call.md#epitaphevidencelost
      # A repeat that is trimmed keeps its count in another record, and so is no loss.
      - alert: EpitaphRecordsLost
        expr: sum by (cause) (increase(epitaph_pod_records_lost_total{cause=~"refused|trimmed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records of pods' deaths are being {{ $labels.cause }}, so the history lacks them"
          description: "See: kubectl epitaph report -A"
          runbook_url: docs/on-call.md#epitaphrecordslost
      - alert: EpitaphPaused
        expr: max(epitaph_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: Epitaph has been paused for 4 hours, and acts on no panic
          description: "If the reason has passed: kubectl epitaph resume"
          runbook_url: docs/on-call.md#epitaphpaused
      - alert: EpitaphNotificationsStuck
        expr: >-
          max by (receiver) (epitaph_notifier_connected) == 0 or
          max by (receiver, replica) (epitaph_notifier_retrying) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The notifier cannot send to {{ $labels.receiver }}"
          description: "Read the notifier's log"
          runbook_url: docs/on-call.md#epitaphnotificationsstuck
  - name: epitaph.deaths
    rules:
      # increase() misses a series' first death, and a series begins with one. So this counts a new series in full. It takes
      # the difference to 5 minutes before, so sum_over_time(…[1h:5m]) gives the deaths of an hour.
      - record: workload:epitaph_pod_terminations:increase5m
        expr: >-
          sum without (instance, pod, node, container, endpoint) (
          last_over_time(epitaph_pod_terminations_total[5m]) - last_over_time(epitaph_pod_terminations_total[1h] offset 5m) >= 0
          or last_over_time(epitaph_pod_terminations_total[5m]))
      - record: workload:epitaph_pod_terminations:increase1h
        expr: sum_over_time(workload:epitaph_pod_terminations:increase5m[1h:5m])
      - record: fault:epitaph_pod_terminations:increase1h
        expr: sum without (code, class, pod_namespace, workload_kind, workload) (workload:epitaph_pod_terminations:increase1h)
      - record: cluster:epitaph_platform_terminations:ratio1h
        expr: >-
          sum without (fault) (fault:epitaph_pod_terminations:increase1h{fault=~"Node|Neighbor|Operator"} or 0 * fault:epitaph_pod_terminations:increase1h)
          / (sum without (fault) (fault:epitaph_pod_terminations:increase1h) > 0)
