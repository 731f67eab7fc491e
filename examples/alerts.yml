# Prometheus alert rules for cnpj_ratelimit. List this file under rule_files, and scrape Caddy's /metrics.
# The thresholds are starting points: set them from a week of your own traffic.
groups:
  - name: cnpj_ratelimit
    rules:
      # An average, so that a Redis that keeps coming and going fires too.
      - alert: RateLimitStoreOut
        expr: avg_over_time(caddy_cnpj_ratelimit_store_up[2m]) < 0.9
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Limiter {{ $labels.limiter }} on {{ $labels.instance }} cannot use Redis"
          description: "on_error applies: this instance counts alone, lets everything pass or answers 503. Its log has the cause."

      - alert: RateLimitStoreLostData
        expr: caddy_cnpj_ratelimit_store_data_lost == 1
        labels:
          severity: critical
        annotations:
          summary: "Redis has lost the counts of limiter {{ $labels.limiter }}"
          description: "Users may spend their quotas again. Call the console's POST /api/restore, or DELETE /api/restore to dismiss this."

      - alert: RateLimitStoreSlow
        expr: histogram_quantile(0.99, rate(caddy_cnpj_ratelimit_store_latency_seconds_bucket[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Redis is slow for limiter {{ $labels.limiter }} on {{ $labels.instance }}"
          description: "One round trip in a hundred takes over half of the default timeout. Past the timeout, on_error applies."

      - alert: RateLimitEventsSpooled
        expr: caddy_cnpj_ratelimit_sink_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Limiter {{ $labels.limiter }} on {{ $labels.instance }} cannot write to Postgres"
          description: "Events wait in the spool, which is bounded. If lookups fail too, API keys not seen before count as anonymous."

      - alert: RateLimitEventsLost
        expr: increase(caddy_cnpj_ratelimit_events_dropped_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Limiter {{ $labels.limiter }} on {{ $labels.instance }} has lost events"
          description: "Check that the spool folder is writable and not full."

      - alert: RateLimitPlansGuessed
        expr: increase(caddy_cnpj_ratelimit_guessed_plans_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Limiter {{ $labels.limiter }} on {{ $labels.instance }} cannot look up plans"
          description: "Users that it has not seen before are served under a guessed plan. Its log has the cause."

      - alert: RateLimitKeysUnresolved
        expr: increase(caddy_cnpj_ratelimit_unresolved_keys_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Limiter {{ $labels.limiter }} on {{ $labels.instance }} cannot look up API keys"
          description: "Customers whose keys it has not seen before get the anonymous limit. Its log has the cause."

      - alert: RateLimitTokensRejected
        expr: sum by (limiter) (rate(caddy_cnpj_ratelimit_rejected_tokens_total{reason="signature"}[5m])) > 0.5
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Limiter {{ $labels.limiter }} rejects the signature of many tokens"
          description: "If the app has a new key that Caddy lacks, signed-in users get the anonymous burst limit and no quota."

      - alert: RateLimitRefusesMuch
        expr: |
          sum by (limiter, layer, plan) (rate(caddy_cnpj_ratelimit_decisions_total{result="refused"}[15m])) > 1
          and
          sum by (limiter, layer, plan) (rate(caddy_cnpj_ratelimit_decisions_total{result="refused"}[15m]))
            / sum by (limiter, layer, plan) (rate(caddy_cnpj_ratelimit_decisions_total[15m])) > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Layer {{ $labels.layer }} of limiter {{ $labels.limiter }} refuses most requests of plan {{ $labels.plan }}"
          description: "The console shows who. If all come from a proxy's address, set trusted_proxies."
