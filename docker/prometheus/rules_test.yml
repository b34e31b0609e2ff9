# promtool test rules docker/prometheus/rules_test.yml
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [takt-latency, takt-attainment, takt-budget, takt-servers]

tests:
  # Each minute, a serves 9,000 requests within 1 s and b 1,000 between 1 and 9 s. Pooled, the
  # 9,500th is halfway through b's: 5 s. The servers' own p95s, 0.95 and 8.6 s, average 4.8 s, and
  # their medians 2.75 s where the fleet's is 0.56 s.
  - name: quantiles come from pooled buckets, and models stay apart
    interval: 1m
    input_series:
      - series: takt_time_to_first_token_seconds_bucket{model_name="m", instance="a", le="1"}
        values: 0+9000x10
      - series: takt_time_to_first_token_seconds_bucket{model_name="m", instance="a", le="9"}
        values: 0+9000x10
      - series: takt_time_to_first_token_seconds_bucket{model_name="m", instance="a", le="+Inf"}
        values: 0+9000x10
      - series: takt_time_to_first_token_seconds_bucket{model_name="m", instance="b", le="1"}
        values: 0x10
      - series: takt_time_to_first_token_seconds_bucket{model_name="m", instance="b", le="9"}
        values: 0+1000x10
      - series: takt_time_to_first_token_seconds_bucket{model_name="m", instance="b", le="+Inf"}
        values: 0+1000x10
      - series: takt_time_to_first_token_seconds_bucket{model_name="n", instance="c", le="1"}
        values: 0+60x10
      - series: takt_time_to_first_token_seconds_bucket{model_name="n", instance="c", le="+Inf"}
        values: 0+60x10
    promql_expr_test:
      - expr: round(1000 * fleet:takt_ttft_seconds:p95)
        eval_time: 10m
        exp_samples:
          - {labels: '{model_name="m"}', value: 5000}
          - {labels: '{model_name="n"}', value: 950}
      - expr: round(1000 * fleet:takt_ttft_seconds:p50{model_name="m"})
        eval_time: 10m
        exp_samples:
          - {labels: '{model_name="m"}', value: 556}

  - name: quick refusals do not flatter the end-to-end latency
    interval: 1m
    input_series:
      - {series: 'takt_e2e_request_latency_seconds_bucket{outcome="succeeded", le="1"}', values: 0x5}
      - series: takt_e2e_request_latency_seconds_bucket{outcome="succeeded", le="3"}
        values: 0+60x5
      - series: takt_e2e_request_latency_seconds_bucket{outcome="succeeded", le="+Inf"}
        values: 0+60x5
      - series: takt_e2e_request_latency_seconds_bucket{outcome="rejected", le="1"}
        values: 0+600x5
      - series: takt_e2e_request_latency_seconds_bucket{outcome="rejected", le="3"}
        values: 0+600x5
      - series: takt_e2e_request_latency_seconds_bucket{outcome="rejected", le="+Inf"}
        values: 0+600x5
    promql_expr_test:
      - expr: round(1000 * fleet:takt_e2e_seconds:p50)
        eval_time: 5m
        exp_samples: [{labels: "{}", value: 2000}]

  # Of 100 requests a minute, all miss from minute 60 to minute 80. The hour's ratio passes 14.4% at
  # minute 69, and is still a third at minute 86.
  - name: an outage pages within minutes, and the page ends soon after it
    interval: 1m
    input_series:
      - {series: 'takt_slo_requests_total{result="met"}', values: 0+100x60 6000x19 6100+100x10}
      - {series: 'takt_slo_requests_total{result="missed"}', values: 0x60 100+100x19 2000x10}
    alert_rule_test:
      - {eval_time: 70m, alertname: TaktBudgetBurningFast}
      - eval_time: 72m
        alertname: TaktBudgetBurningFast
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "20% missed their targets in 1 h: run takt explain"}
      - {eval_time: 86m, alertname: TaktBudgetBurningFast}

  - name: steady losses reach the alert of their size, and an idle fleet none
    interval: 1m
    input_series:
      - {series: 'takt_slo_requests_total{model_name="10%", result="met"}', values: 0+900x70}
      - {series: 'takt_slo_requests_total{model_name="10%", result="missed"}', values: 0+100x70}
      - {series: 'takt_slo_requests_total{model_name="2%", result="met"}', values: 0+980x70}
      - {series: 'takt_slo_requests_total{model_name="2%", result="missed"}', values: 0+20x70}
      - {series: 'takt_slo_requests_total{model_name="0.5%", result="met"}', values: 0+995x70}
      - {series: 'takt_slo_requests_total{model_name="0.5%", result="missed"}', values: 0+5x70}
      - {series: 'takt_slo_requests_total{model_name="idle", result="met"}', values: 0x70}
      - {series: 'takt_slo_requests_total{model_name="idle", result="missed"}', values: 0x70}
    promql_expr_test:
      - {expr: 'fleet:takt_slo_miss:ratio_rate5m{model_name="idle"}', eval_time: 70m}
    alert_rule_test:
      - {eval_time: 70m, alertname: TaktBudgetBurningFast}
      - eval_time: 70m
        alertname: TaktBudgetBurning
        exp_alerts:
          - exp_labels: {severity: page, model_name: 10%}
            exp_annotations: {summary: "10% missed their targets in 6 h: run takt explain"}
      - eval_time: 70m
        alertname: TaktBudgetBurningSlowly
        exp_alerts:
          - exp_labels: {severity: ticket, model_name: 10%}
            exp_annotations: {summary: "10% missed their targets in 3 d: run takt plan"}
          - exp_labels: {severity: ticket, model_name: 2%}
            exp_annotations: {summary: "2% missed their targets in 3 d: run takt plan"}

  - name: one server down is a ticket, and all of them a page
    interval: 1m
    input_series:
      - {series: 'up{job="takt", instance="a"}', values: 0x20}
      - {series: 'up{job="takt", instance="b"}', values: 1x10 0x9}
    alert_rule_test:
      - {eval_time: 10m, alertname: TaktAbsent}
      - eval_time: 10m
        alertname: TaktServerDown
        exp_alerts:
          - exp_labels: {severity: ticket, job: takt, instance: a}
            exp_annotations: {summary: a does not answer a scrape}
      - eval_time: 14m
        alertname: TaktAbsent
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: No server answers a scrape}

  - name: a sick server is named, and its healthy neighbour is not
    interval: 1m
    input_series:
      - {series: 'takt_requests_total{instance="a", outcome="failed"}', values: 0+5x61}
      - {series: 'takt_requests_total{instance="a", outcome="succeeded"}', values: 0+95x61}
      - {series: 'takt_requests_total{instance="b", outcome="failed"}', values: 0x61}
      - {series: 'takt_requests_total{instance="b", outcome="rejected"}', values: 0+100x61}
      - {series: 'takt_requests_received_total{instance="a"}', values: 0+100x61}
      - {series: 'takt_requests_received_total{instance="b"}', values: 0+100x61}
      - {series: 'takt_num_preemptions_total{instance="a"}', values: 0+10x61}
      - {series: 'takt_num_preemptions_total{instance="b"}', values: 0+1x61}
      - {series: 'takt_targets_impossible{instance="a"}', values: 1x61}
      - {series: 'takt_targets_impossible{instance="b"}', values: 0x61}
      - {series: 'takt_kernel_fallback{instance="a", kernel="gemm"}', values: 1x61}
      - {series: 'takt_kernel_fallback{instance="b", kernel="gemm"}', values: 0x61}
      - {series: 'takt_config_last_reload_successful{instance="a"}', values: 0x61}
      - {series: 'takt_config_last_reload_successful{instance="b"}', values: 1x61}
      - {series: 'takt_config_restart_pending{instance="a"}', values: 1x61}
      - {series: 'takt_config_restart_pending{instance="b"}', values: 0x61}
    alert_rule_test:
      - eval_time: 61m
        alertname: TaktRequestsFailing
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations: {summary: "a fails 5%: read its log"}
      - eval_time: 61m
        alertname: TaktCacheThrashing
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations: {summary: "a is short of KV memory: add some, or lower max-num-seqs"}
      - eval_time: 61m
        alertname: TaktTargetsImpossible
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations: {summary: a cannot keep its targets at any load}
      - eval_time: 61m
        alertname: TaktKernelFallback
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a, kernel: gemm}
            exp_annotations: {summary: a runs a slower gemm after its self-check}
      - eval_time: 61m
        alertname: TaktConfigRejected
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations: {summary: "a refused an edit to its config file: its log says why"}
      - eval_time: 61m
        alertname: TaktRestartPending
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations: {summary: a needs a restart to apply its config file}
