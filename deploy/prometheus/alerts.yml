# increase() cannot see a series that is born above zero, so each event alert also asks whether its
# series is new. That way the first event of a kind fires it too.
groups:
  - name: zdrgate
    rules:
      - alert: ZdrgateLoopStopped
        expr: |
          increase(zdrgate_loops_total{action="stop"}[10m]) > 0
          or (zdrgate_loops_total{action="stop"} > 0
          unless zdrgate_loops_total{action="stop"} offset 10m)
        labels: { severity: warning }
        annotations: { summary: "A run was stopped by the rule {{ $labels.rule }}." }

      - alert: ZdrgateRepeatedRequests
        expr: |
          increase(zdrgate_repeated_requests_total[10m]) > 0
          or (zdrgate_repeated_requests_total > 0
          unless zdrgate_repeated_requests_total offset 10m)
        labels: { severity: info }
        annotations: { summary: "A client sent {{ $labels.model }} the same request again." }

      - alert: ZdrgateUnlistedProvider
        expr: |
          increase(zdrgate_audit_findings_total[10m]) > 0
          or (zdrgate_audit_findings_total > 0
          unless zdrgate_audit_findings_total offset 10m)
        labels: { severity: critical }
        annotations: { summary: "A reply showed {{ $labels.reason }}; check the OpenRouter account." }

      - alert: ZdrgateBlockedOrigin
        expr: |
          increase(zdrgate_refusals_total{reason=~".*_origin|blocked_scheme",reason!="foreign_origin"}[10m]) > 0
          or (zdrgate_refusals_total{reason=~".*_origin|blocked_scheme",reason!="foreign_origin"} > 0
          unless zdrgate_refusals_total{reason=~".*_origin|blocked_scheme",reason!="foreign_origin"} offset 10m)
        labels: { severity: warning }
        annotations: { summary: "The agent was refused a destination: {{ $labels.reason }}." }

      - alert: ZdrgateUpstreamErrors
        expr: |
          increase(zdrgate_requests_total{outcome="upstream_error"}[10m]) > 0
          or (zdrgate_requests_total{outcome="upstream_error"} > 0
          unless zdrgate_requests_total{outcome="upstream_error"} offset 10m)
        labels: { severity: warning }
        annotations: { summary: "Requests to {{ $labels.route }} are failing." }

      - alert: ZdrgateSpendRate
        expr: |
          sum(
            (zdrgate_cost_usd_total unless zdrgate_cost_usd_total offset 1h)
            or increase(zdrgate_cost_usd_total[1h])
          ) > 10
        labels: { severity: warning }
        annotations: { summary: "More than $10 was spent in the last hour." }

      - alert: ZdrgateStaleCatalog
        expr: |
          zdrgate_catalog_age_seconds > 6 * 3600 or zdrgate_catalog_loaded == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The ZDR catalogue is missing or over six hours old." }

      - alert: ZdrgateLedgerFailing
        expr: |
          zdrgate_ledger_healthy == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "The ledger cannot be written." }
