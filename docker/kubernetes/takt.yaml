# kubectl apply -f docker/kubernetes/takt.yaml, with the image's name set to your registry's.
apiVersion: v1
kind: Namespace
metadata:
  name: takt
  labels:
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
---
# Live settings apply when the kubelet next syncs the volume, usually within a minute or two.
apiVersion: v1
kind: ConfigMap
metadata: {name: takt, namespace: takt}
data:
  takt.yaml: |
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    device: cuda
    ttft-target: 500ms
    itl-target: 100ms
    log-format: json
    # Requests keep coming until every proxy has heard that the pod is going.
    drain-delay: 10s
    drain-timeout: 120s
    # A gRPC client looks for new pods only when a connection ends.
    grpc-max-connection-age: 5m
---
# A StatefulSet for the sake of its volumes: each pod keeps its own copy of the model, so that a
# restart downloads nothing and no shared file system is needed. It has no `replicas`, which
# `kubectl scale` or the autoscaler sets.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: takt, namespace: takt}
spec:
  serviceName: takt-headless
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: takt}
  template:
    metadata:
      labels: {app.kubernetes.io/name: takt}
    spec:
      # drain-delay and drain-timeout, and ten seconds to exit.
      terminationGracePeriodSeconds: 140
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: takt}
      containers:
        - name: takt
          image: registry.example.com/takt:0.1.0
          args: [serve, --config, /etc/takt/takt.yaml]
          # TAKT_API_KEY, TAKT_ADMIN_KEY and HF_TOKEN. No pod starts until the Secret exists.
          envFrom:
            - secretRef: {name: takt}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
          # Up to 30 minutes to download and load the model.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Busy is healthy: this fails only on a device fault, or a step past step-timeout.
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # No CPU limit: a throttled engine thread is a gap in every stream.
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Without subPath, which would never see an edit.
            - {name: config, mountPath: /etc/takt, readOnly: true}
            - {name: models, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: config
          configMap: {name: takt}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata: {name: models}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
# One address. It balances connections, so all the calls of a gRPC channel go to one pod.
apiVersion: v1
kind: Service
metadata: {name: takt, namespace: takt}
spec:
  selector: {app.kubernetes.io/name: takt}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# The address of every ready pod, for clients that balance by themselves, and for HAProxy.
apiVersion: v1
kind: Service
metadata: {name: takt-headless, namespace: takt}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: takt}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: takt, namespace: takt}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: takt}
