# Needs the Prometheus Operator. docs/deploy.md shows how to load the rules.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: takt, namespace: takt}
spec:
  # Gives job="takt", which the alerts look for.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: takt}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
