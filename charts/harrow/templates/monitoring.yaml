{{- with .Values.monitoring }}
{{- $labels := merge (include "harrow.labels" $ | fromYaml) .labels }}
{{- if .serviceMonitor.enabled }}
{{- $secret := required "monitoring.serviceMonitor.tokenSecret.name: /metrics needs a token; name a Secret that holds one" .serviceMonitor.tokenSecret.name }}
{{- $authorization := dict "type" "Bearer" "credentials" (dict "name" $secret "key" .serviceMonitor.tokenSecret.key) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "harrow.name" $ }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "harrow.selector" $ | nindent 6 }}
  endpoints:
    - {{ merge (deepCopy .serviceMonitor.endpoint) (dict "port" "http" "path" "/metrics" "authorization" $authorization) | toJson }}
{{- end }}

{{- if .alerts.enabled }}
{{- $farm := printf "namespace=%q" $.Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "harrow.name" $ }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  groups:
    - name: harrow
      rules:
        - alert: HarrowDown
          expr: absent(harrow_slots{ {{- $farm -}} })
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: No server answers for the farm. Running renders go on, but nothing new starts.
        - alert: HarrowStoreFailing
          expr: harrow_store_failing{ {{- $farm -}} } == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The store cannot be written, so nothing new starts. Check the disk or the database.
        - alert: HarrowStoreSlow
          expr: histogram_quantile(0.9, rate(harrow_store_commit_seconds_bucket{ {{- $farm -}} }[10m])) > 0.5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Commits take over half a second, and every task's start waits for one.
        - alert: HarrowSetAside
          expr: harrow_set_aside{ {{- $farm -}} } > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A fault has set a job, a blade or a resource aside. The dashboard's banner names it and says why.
        - alert: HarrowLogVolumeLow
          expr: harrow_log_volume_low{ {{- $farm -}} } == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: The volume of the logs is low on room. Enlarge it or shorten retention, before logs are cut.
        - alert: HarrowLogsCut
          expr: harrow_logs_cut{ {{- $farm -}} } == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: Task logs are being cut or lost, while work goes on. The dashboard's banner has the cause.
        - alert: HarrowLaunchesFailing
          expr: harrow_pool_launch_failing{ {{- $farm -}} } == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Blades of pool {{ "{{ $labels.pool }}" }} fail to start. The dashboard's Pools page has the cause.
        - alert: HarrowTasksFailing
          expr: >-
            sum by (namespace) (increase(harrow_attempts_ended_total{ {{- $farm }}, outcome=~"failed|lost"}[15m]))
            > clamp_min(sum by (namespace) (increase(harrow_attempts_ended_total{ {{- $farm -}} }[15m])) / 4, 10)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over a quarter of attempts fail or lose their blade.
        - alert: HarrowBladesSilent
          expr: sum by (namespace) (harrow_blades{ {{- $farm }}, state=~"sick|lost"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Blades keep losing their connection.
        - alert: HarrowQueueStuck
          expr: >-
            sum by (namespace) (harrow_tier_ready_tasks{ {{- $farm -}} } unless harrow_tier_paused == 1) > 0
            and sum by (namespace) (max_over_time(harrow_slots_busy[5m]) + rate(harrow_attempts_started_total[5m])) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Tasks are ready and nothing runs. `harrow why JOB` gives the reason.
{{- end }}

{{- if .grafana.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "harrow.name" $ }}-grafana
  labels: {{- merge (deepCopy $labels) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  harrow.json: {{ $.Files.Get "files/grafana.json" | quote }}
{{- end }}
{{- end }}
