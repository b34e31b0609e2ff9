# takt serve --tenants tenants.yaml
# Edits apply while the server runs. Make each key with `openssl rand -hex 24`.

version: 1
tenants:
  - name: chat-app
    # Two keys, while clients move from one to the other.
    keys: [replace-me-1, replace-me-2]
    max-concurrent-requests: 200
    min-priority: -10
    weight: 3

  - name: nightly-batch
    keys: replace-me-3
    max-concurrent-requests: 32
    min-priority: 10
