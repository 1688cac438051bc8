# Prometheus rules for a sidecar with metrics.listen set. Add this file to rule_files, and scrape
# the sidecar as the job "varve".
groups:
  - name: varve
    rules:
      - alert: VarveDown
        expr: up{job="varve"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The sidecar does not answer, and commits wait for it."}
      - alert: VarveCannotOpen
        expr: varve_problem{kind="open"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.tenant }} or a branch of it does not open. Run varve verify."}
      - alert: VarveIngestStopped
        expr: varve_problem{kind="ingest"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.tenant }} has WAL that cannot be filed. See varve status."}
      - alert: VarvePostgresTooOld
        expr: varve_problem{kind="version"} == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.tenant }} has WAL of a newer minor. Update PostgreSQL on the sidecar's host."}
      - alert: VarveQuotaReached
        expr: varve_problem{kind="quota"} == 1
        labels: {severity: critical}
        annotations: {summary: "No table of {{ $labels.tenant }} can grow."}
      - alert: VarveQuotaNear
        expr: varve_quota_used_bytes / varve_quota_bytes > 0.85
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.tenant }} has used {{ $value | humanizePercentage }} of its quota."}
      - alert: VarveSourceLost
        expr: varve_problem{kind="source"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.tenant }} does not stream, and its slot keeps WAL on the source."}
      - alert: VarveSourceLag
        expr: varve_source_lag_seconds > 300 or varve_source_lag_bytes > 2^30
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.tenant }} is far behind its source."}
      - alert: VarveBucketFailing
        expr: varve_bucket_problem == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Calls to the bucket fail. See varve status."}
      - alert: VarveUploadFailing
        expr: varve_problem{kind="upload"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.tenant }} does not wholly reach the bucket. See varve status."}
      - alert: VarveUploadLag
        expr: varve_upload_lag_seconds > 120
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The bucket lacks recent commits of {{ $labels.tenant }}."}
      - alert: VarveIngestLag
        expr: varve_ingest_lag_bytes > 2^28
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Reads of {{ $labels.tenant }} wait for its WAL to be filed."}
      - alert: VarveDiskFilling
        expr: varve_disk_free_bytes / varve_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The store's disk is nearly full. Commits wait once it is."}
      - alert: VarveDiskLimitExceeded
        expr: varve_disk_used_bytes > (varve_disk_limit_bytes > 0)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Files cannot be evicted as fast as they are written."}
      - alert: VarveMemberDown
        expr: varve_group_member_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.member }} does not answer {{ $labels.instance }}."}
      - alert: VarveEtcdFailing
        expr: varve_group_etcd_problem == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "etcd does not answer, so the loss of a member would stop commits."}
      - alert: VarveTooFewCopies
        expr: varve_group_copies < 2
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Commits of {{ $labels.tenant }} wait for a second member."}
      - alert: VarveGroupProblem
        expr: varve_group_problem == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.tenant }} is in trouble. See varve group status."}
      - alert: VarveSlowIo
        expr: varve_io_fallbacks > 0
        labels: {severity: info}
        annotations: {summary: "io_uring or O_DIRECT cannot be used. Run varve doctor."}
      - alert: VarveRestartNeeded
        expr: varve_settings_awaiting_restart > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "varve.toml has settings that are not in effect. Restart the sidecar."}
