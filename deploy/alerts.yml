# Prometheus alert rules, for a scrape job that is named yizhan.
groups:
  - name: yizhan
    rules:
      - alert: YizhanDown
        expr: up{job="yizhan"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is down, or its disk has hung."
      - alert: YizhanDiskFull
        expr: yizhan_disk_full == 1
        for: 0m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses sends. Consume or purge a backlog, or add space."
      - alert: YizhanDiskLow
        expr: yizhan_disk_low == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} will soon be full."
      - alert: YizhanKeysHeld
        expr: yizhan_held_keys > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Dead letters of {{ $labels.group }} hold up order keys in {{ $labels.topic }}. Redrive or drop them."
      - alert: YizhanDeadLetters
        expr: yizhan_dead_letters > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has dead letters in {{ $labels.topic }}."
      - alert: YizhanNoConsumer
        expr: yizhan_backlog_messages > yizhan_retrying_messages and yizhan_consumers == 0 and yizhan_paused == 0 and rate(yizhan_acked_messages_total[5m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has a backlog in {{ $labels.topic }}, and no consumer."
      - alert: YizhanFallingBehind
        expr: yizhan_oldest_message_age_seconds > 900 and yizhan_backlog_messages > yizhan_retrying_messages and yizhan_dead_letters == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A message of {{ $labels.topic }} has waited for {{ $labels.group }} for over 15 minutes."
      - alert: YizhanFilterConflict
        expr: yizhan_filter_conflicts > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Members of {{ $labels.group }} get nothing from {{ $labels.topic }}, since their filters differ."
      - alert: YizhanUndecided
        expr: min_over_time(yizhan_undecided_messages[30m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }} has had undecided transactions all the time for an hour."
      - alert: YizhanSlowDisk
        expr: histogram_quantile(0.99, rate(yizhan_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow to sync."
      - alert: YizhanLateTimers
        expr: histogram_quantile(0.99, rate(yizhan_timer_lateness_seconds_bucket[5m])) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Timers fire late on {{ $labels.instance }}."
