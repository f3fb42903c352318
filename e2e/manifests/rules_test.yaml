# promtool tests, run by `scripts/test alerts`. Each alert is also tested with a series that must not fire it.
rule_files: [rules.yaml]
tests:
  - name: disks
    interval: 1m
    input_series:
      - {series: 'epitaph_agent_filesystem_warning{node="full", filesystem="nodefs", resource="inodes", cause="level"}', values: 0 1x20}
      - {series: 'epitaph_agent_filesystem_warning{node="brief", filesystem="nodefs", resource="inodes", cause="level"}', values: 0x7 1 1 1 0x10}
      - {series: 'epitaph_agent_filesystem_warning{node="full", filesystem="nodefs", resource="inodes", cause="forecast"}', values: 0x14 1x6}
    promql_expr_test:
      - expr: count by (alertname, node, severity) (ALERTS{alertstate="firing", alertname!="EpitaphNoLeader"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="EpitaphDiskFilling", node="full", severity="warning"}', value: 1}]
    alert_rule_test:
      - alertname: EpitaphEvictionAhead
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, node: full, filesystem: nodefs, resource: inodes}
            exp_annotations:
              summary: The kubelet of full will evict for inodes within 30 minutes
              description: "See: kubectl epitaph disk full"
              runbook_url: docs/on-call.md#epitaphevictionahead
  - name: panics and losses
    interval: 1m
    input_series:
      - {series: 'epitaph_leader{instance="a"}', values: 1x90}
      - {series: 'epitaph_node_verdicts_total{instance="a", code="NodeKernelPanic"}', values: 0x20 3x70}
      - {series: 'epitaph_node_verdicts_total{instance="a", code="NodeRebooted"}', values: 0+1x90}
      - {series: 'epitaph_panics_over_budget_total{instance="a"}', values: 0x20 1x70}
      - {series: 'epitaph_panics_stuck{instance="a"}', values: 0x20 1x10 0x60}
      - {series: 'epitaph_writes_denied_total{instance="a", kind="pod"}', values: 0x20 2x70}
      - {series: 'epitaph_agent_spool_lost_events_total{node="n"}', values: 0x20 9x70}
      - {series: 'epitaph_node_verdicts_total{instance="new", code="NodeKernelPanic"}', values: _x60 1x30}
      - {series: 'process_start_time_seconds{instance="new"}', values: _x60 3590x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="EpitaphNodePanicked"}', value: 1}
          - {labels: '{alertname="EpitaphPanicBudgetSpent"}', value: 1}
          - {labels: '{alertname="EpitaphEvidenceLost"}', value: 1}
          - {labels: '{alertname="EpitaphPanicStuck"}', value: 1}
          - {labels: '{alertname="EpitaphWritesDenied"}', value: 1}
      - {expr: ALERTS, eval_time: 50m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 62m
        exp_samples: [{labels: '{alertname="EpitaphNodePanicked"}', value: 1}]
      - {expr: ALERTS, eval_time: 85m, exp_samples: []}
  - name: records
    interval: 1m
    input_series:
      - {series: 'epitaph_leader{instance="a"}', values: 1x90}
      - {series: 'epitaph_pod_records_lost_total{instance="a", cause="repeat"}', values: 0+100x90}
      - {series: 'epitaph_pod_records_refused_total{instance="a", reason="Forbidden"}', values: 0+1x90}
      - {series: 'epitaph_pod_records_lost_total{instance="a", cause="refused"}', values: 0x20 1x70}
      - {series: 'epitaph_pod_records_lost_total{instance="a", cause="trimmed"}', values: 0x50 9x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 52m
        exp_samples: [{labels: '{alertname="EpitaphRecordsLost", cause="trimmed"}', value: 1}]
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
    alert_rule_test:
      - alertname: EpitaphRecordsLost
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, cause: refused}
            exp_annotations:
              summary: Records of pods' deaths are being refused, so the history lacks them
              description: "See: kubectl epitaph report -A"
              runbook_url: docs/on-call.md#epitaphrecordslost
  - name: coverage
    interval: 1m
    input_series:
      - {series: 'epitaph_leader{instance="a"}', values: 1x14 0x10}
      - {series: 'epitaph_agent_netconsole_coverage{node="walled", coverage="unproven"}', values: 1x25}
      - {series: 'epitaph_agent_netconsole_coverage{node="bottlerocket", coverage="unsupported"}', values: 1x25}
      - {series: 'epitaph_agent_source_up{node="blind", source="exits"}', values: 0x25}
      - {series: 'epitaph_agent_source_up{node="well", source="exits"}', values: 1x25}
      - {series: 'up{node="down", job="epitaph-system/epitaph-agent"}', values: 0x25}
      - {series: 'up{node="other", job="node-exporter"}', values: 0x25}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="EpitaphCoverageLost", node="walled"}', value: 1}
          - {labels: '{alertname="EpitaphSourceDegraded", node="blind"}', value: 1}
          - {labels: '{alertname="EpitaphAgentDown", node="down"}', value: 1}
          - {labels: '{alertname="EpitaphNoLeader"}', value: 1}
  - name: a forgotten pause, and notifications
    interval: 1m
    input_series:
      - {series: 'epitaph_leader{instance="a"}', values: 1x400}
      - {series: 'epitaph_paused{instance="a"}', values: 1x60 0x10 1x260 0x70}
      - {series: 'epitaph_paused{instance="standby"}', values: 0x400}
      - {series: 'epitaph_notifier_connected{receiver="otlp"}', values: 0x30 1x370}
      - {series: 'epitaph_notifier_connected{receiver="slack"}', values: 1x400}
      - {series: 'epitaph_notifier_retrying{receiver="slack", replica="1"}', values: 1x30 0x370}
      - {series: 'epitaph_notifier_retrying{receiver="webhook", replica="1"}', values: 0x10 3x5 0x385}
    promql_expr_test:
      - expr: count by (alertname, receiver) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="EpitaphNotificationsStuck", receiver="otlp"}', value: 1}
          - {labels: '{alertname="EpitaphNotificationsStuck", receiver="slack"}', value: 1}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 300m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 320m
        exp_samples: [{labels: '{alertname="EpitaphPaused"}', value: 1}]
      - {expr: ALERTS, eval_time: 340m, exp_samples: []}
  - name: deaths are counted from the first, and across a change of leader
    interval: 1m
    input_series:
      - {series: 'epitaph_pod_terminations_total{instance="a", code="Crashed", fault="Workload", workload="web"}', values: _x11 1x9 3x9 stale}
      - {series: 'epitaph_pod_terminations_total{instance="b", code="Crashed", fault="Workload", workload="web"}', values: _x36 3x3 stale _x9 3x90}
      - {series: 'epitaph_pod_terminations_total{instance="b", code="NodeLost", fault="Node", workload="train"}', values: _x42 2x94}
    promql_expr_test:
      - {expr: 'cluster:epitaph_platform_terminations:ratio1h', eval_time: 30m, exp_samples: [{labels: 'cluster:epitaph_platform_terminations:ratio1h', value: 0}]}
      - expr: sum by (workload) (workload:epitaph_pod_terminations:increase1h)
        eval_time: 55m
        exp_samples: [{labels: '{workload="web"}', value: 6}, {labels: '{workload="train"}', value: 2}]
      - {expr: 'cluster:epitaph_platform_terminations:ratio1h', eval_time: 55m, exp_samples: [{labels: 'cluster:epitaph_platform_terminations:ratio1h', value: 0.25}]}
      - {expr: 'cluster:epitaph_platform_terminations:ratio1h', eval_time: 130m, exp_samples: []}
