groups:
  - name: convdoctor
    rules:
      - alert: ConvdoctorIsCuring
        expr: sum by (upstream, rule) (rate(convdoctor_cures_total[15m])) / on (upstream) group_left sum by (upstream) (rate(convdoctor_requests_total[15m])) > 0.01
        for: 15m
        annotations:
          summary: Over 1% of the requests to {{ $labels.upstream }} work only through a cure of {{ $labels.rule }}.
      - alert: ConvdoctorCannotCure
        expr: sum by (upstream) (rate(convdoctor_rejections_total{outcome="uncured"}[15m])) / sum by (upstream) (rate(convdoctor_requests_total[15m])) > 0.01
        for: 15m
        annotations:
          summary: Over 1% of the requests to {{ $labels.upstream }} are rejected for their history, and not cured.
      - alert: ConvdoctorHealerFails
        expr: sum by (upstream) (increase(convdoctor_healer_errors_total[15m])) > 0
        annotations:
          summary: The healer had an internal error, and passed a request on unhealed.
