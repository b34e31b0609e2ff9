# A fleet is the servers of one job that serve one model. Buckets are summed before a quantile is
# taken: the quantiles of single servers cannot be averaged.
groups:
  - name: takt-latency
    rules:
      - record: fleet:takt_ttft_seconds_bucket:rate5m
        expr: >
          sum by (job, model_name, le) (
            rate(takt_time_to_first_token_seconds_bucket[5m]))
      - record: fleet:takt_ttft_seconds:p50
        expr: histogram_quantile(0.5, fleet:takt_ttft_seconds_bucket:rate5m)
      - record: fleet:takt_ttft_seconds:p95
        expr: histogram_quantile(0.95, fleet:takt_ttft_seconds_bucket:rate5m)
      - record: fleet:takt_ttft_seconds:p99
        expr: histogram_quantile(0.99, fleet:takt_ttft_seconds_bucket:rate5m)

      - record: fleet:takt_itl_seconds_bucket:rate5m
        expr: >
          sum by (job, model_name, le) (
            rate(takt_inter_token_latency_seconds_bucket[5m]))
      - record: fleet:takt_itl_seconds:p50
        expr: histogram_quantile(0.5, fleet:takt_itl_seconds_bucket:rate5m)
      - record: fleet:takt_itl_seconds:p95
        expr: histogram_quantile(0.95, fleet:takt_itl_seconds_bucket:rate5m)
      - record: fleet:takt_itl_seconds:p99
        expr: histogram_quantile(0.99, fleet:takt_itl_seconds_bucket:rate5m)

      - record: fleet:takt_tpot_seconds_bucket:rate5m
        expr: >
          sum by (job, model_name, le) (
            rate(takt_request_time_per_output_token_seconds_bucket[5m]))
      - record: fleet:takt_tpot_seconds:p50
        expr: histogram_quantile(0.5, fleet:takt_tpot_seconds_bucket:rate5m)
      - record: fleet:takt_tpot_seconds:p95
        expr: histogram_quantile(0.95, fleet:takt_tpot_seconds_bucket:rate5m)
      - record: fleet:takt_tpot_seconds:p99
        expr: histogram_quantile(0.99, fleet:takt_tpot_seconds_bucket:rate5m)

      - record: fleet:takt_max_gap_seconds_bucket:rate5m
        expr: >
          sum by (job, model_name, le) (
            rate(takt_request_max_token_gap_seconds_bucket[5m]))
      - record: fleet:takt_max_gap_seconds:p50
        expr: histogram_quantile(0.5, fleet:takt_max_gap_seconds_bucket:rate5m)
      - record: fleet:takt_max_gap_seconds:p95
        expr: histogram_quantile(0.95, fleet:takt_max_gap_seconds_bucket:rate5m)
      - record: fleet:takt_max_gap_seconds:p99
        expr: histogram_quantile(0.99, fleet:takt_max_gap_seconds_bucket:rate5m)

      - record: fleet:takt_queue_seconds_bucket:rate5m
        expr: >
          sum by (job, model_name, le) (
            rate(takt_request_queue_time_seconds_bucket[5m]))
      - record: fleet:takt_queue_seconds:p50
        expr: histogram_quantile(0.5, fleet:takt_queue_seconds_bucket:rate5m)
      - record: fleet:takt_queue_seconds:p95
        expr: histogram_quantile(0.95, fleet:takt_queue_seconds_bucket:rate5m)
      - record: fleet:takt_queue_seconds:p99
        expr: histogram_quantile(0.99, fleet:takt_queue_seconds_bucket:rate5m)

      - record: fleet:takt_e2e_seconds_bucket:rate5m
        expr: >
          sum by (job, model_name, le) (
            rate(takt_e2e_request_latency_seconds_bucket{outcome="succeeded"}[5m]))
      - record: fleet:takt_e2e_seconds:p50
        expr: histogram_quantile(0.5, fleet:takt_e2e_seconds_bucket:rate5m)
      - record: fleet:takt_e2e_seconds:p95
        expr: histogram_quantile(0.95, fleet:takt_e2e_seconds_bucket:rate5m)
      - record: fleet:takt_e2e_seconds:p99
        expr: histogram_quantile(0.99, fleet:takt_e2e_seconds_bucket:rate5m)

  - name: takt-attainment
    rules:
      # The share of requests that must meet their targets. The alerts follow it.
      - record: takt:attainment_objective
        expr: vector(0.99)

      # An idle fleet has no ratio.
      - record: fleet:takt_slo_miss:ratio_rate5m
        expr: >
          sum by (job, model_name) (rate(takt_slo_requests_total{result="missed"}[5m]))
          / (sum by (job, model_name) (rate(takt_slo_requests_total[5m])) > 0)
      - record: fleet:takt_slo_miss:ratio_rate30m
        expr: >
          sum by (job, model_name) (rate(takt_slo_requests_total{result="missed"}[30m]))
          / (sum by (job, model_name) (rate(takt_slo_requests_total[30m])) > 0)
      - record: fleet:takt_slo_miss:ratio_rate1h
        expr: >
          sum by (job, model_name) (rate(takt_slo_requests_total{result="missed"}[1h]))
          / (sum by (job, model_name) (rate(takt_slo_requests_total[1h])) > 0)
      - record: fleet:takt_slo_miss:ratio_rate6h
        expr: >
          sum by (job, model_name) (rate(takt_slo_requests_total{result="missed"}[6h]))
          / (sum by (job, model_name) (rate(takt_slo_requests_total[6h])) > 0)
      - record: fleet:takt_slo_miss:ratio_rate3d
        expr: >
          sum by (job, model_name) (rate(takt_slo_requests_total{result="missed"}[3d]))
          / (sum by (job, model_name) (rate(takt_slo_requests_total[3d])) > 0)
