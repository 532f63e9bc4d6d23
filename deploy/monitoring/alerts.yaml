# Prometheus rules, for a scrape job named `frazil`. The thresholds suit commits every minute.
groups:
  - name: frazil
    rules:
      - alert: FrazilWorkerDown
        expr: up{job="frazil"} == 0 or absent(up{job="frazil"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} cannot be scraped
          description: Check that it runs, and that Prometheus has the API's credentials.

      - alert: FrazilConnectorFailed
        expr: frazil_connector_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Connector {{ $labels.connector }} has stopped on {{ $labels.instance }}
          description: Its status names the cause. It stays stopped until it is restarted.

      - alert: FrazilConnectorWaiting
        expr: frazil_connector_waiting == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Connector {{ $labels.connector }} is waiting on {{ $labels.instance }}
          description: Its status says for what, such as Kafka, the registry, the catalog or storage.

      # A backlog that is being worked off does not count.
      - alert: FrazilFallingBehind
        expr: >-
          max by (job, connector, topic) (frazil_lag_seconds) > 600
          and sum by (job, connector, topic) (deriv(frazil_lag_records[10m])) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Connector {{ $labels.connector }} is {{ $value | humanizeDuration }} behind
            {{ $labels.topic }}, and is not catching up
          description: Resume it, or add tasks or workers, before retention deletes unread records.

      - alert: FrazilNotCommitting
        expr: >-
          sum by (job, connector) (increase(frazil_records_read_total[15m]))
          - sum by (job, connector) (increase(frazil_tombstones_skipped_total[15m]))
          - sum by (job, connector) (increase(frazil_records_rejected_total[15m])) > 0
          unless sum by (job, connector) (increase(frazil_commits_total[30m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Connector {{ $labels.connector }} reads records but commits none
          description: The tables route has each table's last error.

      - alert: FrazilSlowCommits
        expr: rate(frazil_commit_seconds_total[15m]) / rate(frazil_commits_total[15m]) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A commit to {{ $labels.table }} takes {{ $value | humanizeDuration }}
          description: Check the catalog, the store, and other writers of the table.

      - alert: FrazilDeadLetters
        expr: sum by (job, connector) (increase(frazil_records_rejected_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Connector {{ $labels.connector }} is rejecting records
          description: The dead-letter topic or table has each record with its cause.

      - alert: FrazilWatermarkHeld
        expr: min by (job, connector, table) (frazil_watermark_delay_seconds) > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The watermark of {{ $labels.table }} is {{ $value | humanizeDuration }} old
          description: The status page says which partition holds it. A quiet topic holds it too.

      - alert: FrazilLateRows
        expr: sum by (job, connector, table) (increase(frazil_late_records_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Rows have arrived behind the watermark of {{ $labels.table }}
          description: The snapshot's summary lists the finalized partitions that they changed.

      - alert: FrazilUpkeepFailing
        expr: increase(frazil_upkeep_errors_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: Upkeep of {{ $labels.table }} keeps failing
          description: The tables route has the errors of the last run.
