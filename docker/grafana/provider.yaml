apiVersion: 1
providers:
  - name: takt
    type: file
    options: {path: /etc/grafana/takt}
