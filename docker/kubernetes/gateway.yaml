# Sends each HTTP request to the pod with the shortest queue, the most free KV memory and the
# likeliest cached prefix. Needs the CRDs of the Gateway API and of its Inference Extension v1.5,
# and a gateway controller that supports it: put its class in gatewayClassName.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: takt-gateway, namespace: takt}
spec:
  gatewayClassName: agentgateway
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: takt, namespace: takt}
spec:
  parentRefs:
    - name: takt-gateway
  rules:
    # The API, without /metrics and /debug.
    - matches:
        - path: {type: PathPrefix, value: /v1}
      backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: takt}
      # Off: a gateway's default can be seconds, for the whole stream.
      timeouts: {request: 0s}
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: takt, namespace: takt}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: takt}
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: takt-picker
    port: {number: 9002}
    # Without the picker, requests are routed less well and not refused.
    failureMode: FailOpen
---
apiVersion: v1
kind: ConfigMap
metadata: {name: takt-picker, namespace: takt}
data:
  picker.yaml: |
    apiVersion: inference.networking.x-k8s.io/v1alpha1
    kind: EndpointPickerConfig
    plugins:
      - type: metrics-data-source
      - type: core-metrics-extractor
        parameters:
          defaultEngine: takt
          engineConfigs:
            - name: takt
              queuedRequestsSpec: takt_num_requests_waiting
              runningRequestsSpec: takt_num_requests_running
              kvUsageSpec: takt_kv_cache_usage_perc
      - type: queue-scorer
      - type: kv-cache-utilization-scorer
      - type: prefix-cache-scorer
    schedulingProfiles:
      - name: default
        plugins:
          # A queue costs more time than a cached prefix saves.
          - {pluginRef: queue-scorer, weight: 3}
          - {pluginRef: kv-cache-utilization-scorer, weight: 2}
          - {pluginRef: prefix-cache-scorer, weight: 2}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: takt-picker, namespace: takt}
spec:
  # One, since it remembers which pod has seen which prefix.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: takt-picker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: takt-picker}
    spec:
      serviceAccountName: takt-picker
      # Streams pass through it, so as long as takt's.
      terminationGracePeriodSeconds: 140
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: picker
          # The Kubernetes project publishes this image. Set its registry, or your mirror of it.
          image: registry.example.com/gateway-api-inference-extension/epp:v1.5.0
          args:
            - --pool-name=takt
            - --pool-namespace=takt
            - --config-file=/etc/picker/picker.yaml
            - --tracing=false
          ports:
            - {name: grpc, containerPort: 9002}
          readinessProbe:
            grpc: {port: 9003, service: inference-extension}
            periodSeconds: 2
          livenessProbe:
            grpc: {port: 9003, service: inference-extension}
            initialDelaySeconds: 30
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/picker, readOnly: true}
      volumes:
        - name: config
          configMap: {name: takt-picker}
---
apiVersion: v1
kind: Service
metadata: {name: takt-picker, namespace: takt}
spec:
  selector: {app.kubernetes.io/name: takt-picker}
  ports:
    - {name: grpc, port: 9002, targetPort: grpc, appProtocol: http2}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: takt-picker, namespace: takt}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: takt-picker, namespace: takt}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - apiGroups: [inference.networking.k8s.io]
    resources: [inferencepools]
    verbs: [get, list, watch]
  - apiGroups: [inference.networking.x-k8s.io]
    resources: [inferenceobjectives, inferencemodelrewrites]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: takt-picker, namespace: takt}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: takt-picker}
subjects:
  - {kind: ServiceAccount, name: takt-picker, namespace: takt}
