# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: ZdrgateLoopStopped fires when born at one, clears, and fires on the next
    interval: 1m
    input_series:
      - series: 'zdrgate_loops_total{action="stop",rule="cycle"}'
        values: _x4 1x25 2x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ZdrgateLoopStopped
      - eval_time: 5m
        alertname: ZdrgateLoopStopped
        exp_alerts:
          - exp_labels: { action: stop, rule: cycle, severity: warning }
            exp_annotations: { summary: "A run was stopped by the rule cycle." }
      - eval_time: 25m
        alertname: ZdrgateLoopStopped
      - eval_time: 32m
        alertname: ZdrgateLoopStopped
        exp_alerts:
          - exp_labels: { action: stop, rule: cycle, severity: warning }
            exp_annotations: { summary: "A run was stopped by the rule cycle." }

  - name: ZdrgateRepeatedRequests fires when born at one, clears, and fires on the next
    interval: 1m
    input_series:
      - series: 'zdrgate_repeated_requests_total{model="m"}'
        values: _x4 1x25 2x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ZdrgateRepeatedRequests
      - eval_time: 5m
        alertname: ZdrgateRepeatedRequests
        exp_alerts:
          - exp_labels: { model: m, severity: info }
            exp_annotations: { summary: "A client sent m the same request again." }
      - eval_time: 25m
        alertname: ZdrgateRepeatedRequests
      - eval_time: 32m
        alertname: ZdrgateRepeatedRequests
        exp_alerts:
          - exp_labels: { model: m, severity: info }
            exp_annotations: { summary: "A client sent m the same request again." }

  - name: ZdrgateUnlistedProvider fires when born at one, clears, and fires on the next
    interval: 1m
    input_series:
      - series: 'zdrgate_audit_findings_total{reason="unlisted_provider"}'
        values: _x4 1x25 2x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ZdrgateUnlistedProvider
      - eval_time: 5m
        alertname: ZdrgateUnlistedProvider
        exp_alerts:
          - exp_labels: { reason: unlisted_provider, severity: critical }
            exp_annotations: { summary: "A reply showed unlisted_provider; check the OpenRouter account." }
      - eval_time: 25m
        alertname: ZdrgateUnlistedProvider
      - eval_time: 32m
        alertname: ZdrgateUnlistedProvider
        exp_alerts:
          - exp_labels: { reason: unlisted_provider, severity: critical }
            exp_annotations: { summary: "A reply showed unlisted_provider; check the OpenRouter account." }

  - name: ZdrgateBlockedOrigin fires when born at one, clears, and fires on the next
    interval: 1m
    input_series:
      - series: 'zdrgate_refusals_total{reason="metadata_origin"}'
        values: _x4 1x25 2x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ZdrgateBlockedOrigin
      - eval_time: 5m
        alertname: ZdrgateBlockedOrigin
        exp_alerts:
          - exp_labels: { reason: metadata_origin, severity: warning }
            exp_annotations: { summary: "The agent was refused a destination: metadata_origin." }
      - eval_time: 25m
        alertname: ZdrgateBlockedOrigin
      - eval_time: 32m
        alertname: ZdrgateBlockedOrigin
        exp_alerts:
          - exp_labels: { reason: metadata_origin, severity: warning }
            exp_annotations: { summary: "The agent was refused a destination: metadata_origin." }

  - name: ZdrgateUpstreamErrors fires when born at one, clears, and fires on the next
    interval: 1m
    input_series:
      - series: 'zdrgate_requests_total{outcome="upstream_error",route="openrouter"}'
        values: _x4 1x25 2x5
    alert_rule_test:
      - eval_time: 2m
        alertname: ZdrgateUpstreamErrors
      - eval_time: 5m
        alertname: ZdrgateUpstreamErrors
        exp_alerts:
          - exp_labels: { outcome: upstream_error, route: openrouter, severity: warning }
            exp_annotations: { summary: "Requests to openrouter are failing." }
      - eval_time: 25m
        alertname: ZdrgateUpstreamErrors
      - eval_time: 32m
        alertname: ZdrgateUpstreamErrors
        exp_alerts:
          - exp_labels: { outcome: upstream_error, route: openrouter, severity: warning }
            exp_annotations: { summary: "Requests to openrouter are failing." }

  - name: ZdrgateSpendRate fires past its threshold
    interval: 1m
    input_series:
      - series: 'zdrgate_cost_usd_total{model="m"}'
        values: _x4 9x5 11x90
    alert_rule_test:
      - eval_time: 7m
        alertname: ZdrgateSpendRate
      - eval_time: 12m
        alertname: ZdrgateSpendRate
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "More than $10 was spent in the last hour." }
      - eval_time: 90m
        alertname: ZdrgateSpendRate

  - name: ZdrgateStaleCatalog fires past its threshold
    interval: 1m
    input_series:
      - series: 'zdrgate_catalog_age_seconds'
        values: 21000+60x30
    alert_rule_test:
      - eval_time: 5m
        alertname: ZdrgateStaleCatalog
      - eval_time: 20m
        alertname: ZdrgateStaleCatalog
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The ZDR catalogue is missing or over six hours old." }

  - name: ZdrgateLedgerFailing fires past its threshold
    interval: 1m
    input_series:
      - series: 'zdrgate_ledger_healthy'
        values: 1x5 0x5
    alert_rule_test:
      - eval_time: 3m
        alertname: ZdrgateLedgerFailing
      - eval_time: 9m
        alertname: ZdrgateLedgerFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The ledger cannot be written." }
