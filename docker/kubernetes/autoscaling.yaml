# Needs KEDA, and a Prometheus that scrapes the pods. Each trigger asks for its sum over its
# threshold in replicas, and the larger number wins.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: takt, namespace: takt}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: takt}
  minReplicaCount: 2
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Past capacity the delay grows without bound, and says little of how many pods are missing.
        scaleUp:
          policies: [{type: Pods, value: 2, periodSeconds: 120}]
        # A pod takes minutes to come back.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    # Grow when the mean pod expects a new request to queue for half of ttft-target.
    - name: queue-delay
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(avg_over_time(takt_predicted_queue_delay_seconds{namespace="takt"}[1m]))
        threshold: "0.25"
        # No data must not read as no load.
        ignoreNullValues: "false"
    # Below capacity the delay is zero, and alone would shrink the fleet until it queued again. Set
    # this to some 70% of the streams that one pod carries on target, which `takt plan` predicts.
    - name: running
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(avg_over_time(takt_num_requests_running{namespace="takt"}[1m]))
        threshold: "64"
        ignoreNullValues: "false"
