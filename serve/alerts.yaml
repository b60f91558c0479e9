# Alert rules. List this file under rule_files in Prometheus's configuration.
groups:
  - name: bertforge
    rules:
      - alert: BertforgeSlow
        expr: >
          histogram_quantile(0.95, sum by (le, instance) (rate(bertforge_request_seconds_bucket{route="/predict"}[5m])))
          > 0.8
        for: 5m
        annotations:
          summary: P95 latency on {{ $labels.instance }} is above 800 ms
      - alert: BertforgeErrors
        expr: >
          sum by (instance) (rate(bertforge_requests_total{route=~"/predict|/feedback", status=~"5.."}[5m]))
          / sum by (instance) (rate(bertforge_requests_total{route=~"/predict|/feedback"}[5m])) > 0.005
        for: 5m
        annotations:
          summary: Over 0.5% of requests to {{ $labels.instance }} fail or are rejected as overload
      - alert: BertforgeDrift
        expr: bertforge_drift == 1
        annotations:
          summary: The outputs of {{ $labels.task }} have drifted from those on its dev set
