groups:
  # The budget is the share of requests that may miss their targets, and a burn rate of 1 spends it
  # in 30 days. The long window shows that the loss matters, and the short one that it goes on.
  - name: takt-budget
    rules:
      # 14.4 x 1 h is 2% of 30 days.
      - alert: TaktBudgetBurningFast
        expr: >
          fleet:takt_slo_miss:ratio_rate1h > 14.4 * (1 - scalar(takt:attainment_objective))
          and fleet:takt_slo_miss:ratio_rate5m > 14.4 * (1 - scalar(takt:attainment_objective))
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} missed their targets in 1 h: run takt explain"
      # 6 x 6 h is 5%.
      - alert: TaktBudgetBurning
        expr: >
          fleet:takt_slo_miss:ratio_rate6h > 6 * (1 - scalar(takt:attainment_objective))
          and fleet:takt_slo_miss:ratio_rate30m > 6 * (1 - scalar(takt:attainment_objective))
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} missed their targets in 6 h: run takt explain"
      # 1 x 3 d is 10%.
      - alert: TaktBudgetBurningSlowly
        expr: >
          fleet:takt_slo_miss:ratio_rate3d > (1 - scalar(takt:attainment_objective))
          and fleet:takt_slo_miss:ratio_rate6h > (1 - scalar(takt:attainment_objective))
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} missed their targets in 3 d: run takt plan"

  - name: takt-servers
    rules:
      # Requests that reach no server spend no budget, so this has a page of its own.
      - alert: TaktAbsent
        expr: absent(up{job="takt"} == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No server answers a scrape
      - alert: TaktServerDown
        expr: up{job="takt"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} does not answer a scrape"
      - alert: TaktRequestsFailing
        expr: >
          sum by (job, model_name, instance) (rate(takt_requests_total{outcome="failed"}[5m]))
          / sum by (job, model_name, instance) (rate(takt_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }}: read its log"
      - alert: TaktCacheThrashing
        expr: >
          sum by (job, model_name, instance) (rate(takt_num_preemptions_total[10m]))
          / sum by (job, model_name, instance) (rate(takt_requests_received_total[10m])) > 0.05
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is short of KV memory: add some, or lower max-num-seqs"
      - alert: TaktTargetsImpossible
        expr: takt_targets_impossible == 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} cannot keep its targets at any load"
      - alert: TaktKernelFallback
        expr: takt_kernel_fallback == 1
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} runs a slower {{ $labels.kernel }} after its self-check"
      # The server goes on with its old settings, but could not start again on this file.
      - alert: TaktConfigRejected
        expr: takt_config_last_reload_successful == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} refused an edit to its config file: its log says why"
      - alert: TaktRestartPending
        expr: takt_config_restart_pending == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} needs a restart to apply its config file"
