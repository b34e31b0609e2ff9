version: 1
tenants:
  - name: chat
    keys: [sample-key-1, sample-key-2]
    max-concurrent-requests: 200
    min-priority: -10
    weight: 3
  - name: batch
    keys: sample-key-3
    max-concurrent-requests: 2
    min-priority: 10
