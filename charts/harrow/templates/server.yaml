{{- $name := include "harrow.name" . }}
{{- $standby := gt (int .Values.replicas) 1 }}
{{- $scheme := empty .Values.tls.existingSecret | ternary "HTTP" "HTTPS" }}
{{- if and $standby (not .Values.database.existingSecret) }}
{{- fail "replicas: SQLite takes only one server; set database.existingSecret to use PostgreSQL" }}
{{- end }}
{{- if and $standby (ne .Values.persistence.accessMode "ReadWriteMany") }}
{{- fail "replicas: the servers share their logs, so persistence.accessMode must be ReadWriteMany" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A lone server, or one on SQLite, shares its volume with nobody, so it goes first. Blades keep rendering meanwhile.
  {{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace $name }}
  {{- $leavesSqlite := and $installed (not (contains "HARROW_DATABASE" (toJson $installed.spec))) }}
  {{- if and $standby (not $leavesSqlite) }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "harrow.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "harrow.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if $standby }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "harrow.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: server
          image: {{ include "harrow.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --data=/data
            - --listen=0.0.0.0:8080
            - --settings=/etc/harrow/settings/settings.yaml
            - --kubernetes={{ .Release.Namespace }}
            {{- if .Values.tractor.config }}
            - --tractor-config=/etc/harrow/tractor/tractor.config
            {{- end }}
            {{- range .Values.tractor.trustedNetworks }}
            - {{ printf "--trust=%s" . | quote }}
            {{- end }}
          {{- if or .Values.adminToken.existingSecret .Values.database.existingSecret }}
          env:
            {{- range $variable, $from := dict "HARROW_ADMIN_TOKEN" .Values.adminToken "HARROW_DATABASE" .Values.database }}
            {{- with $from.existingSecret }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $from.key }}}
            {{- end }}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe: # a large store takes a while to load
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: settings, mountPath: /etc/harrow/settings, readOnly: true}
            {{- if .Values.tractor.config }}
            - {name: tractor, mountPath: /etc/harrow/tractor, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/harrow/tls, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "harrow.claim" . | quote }}}
        - name: tmp
          emptyDir: {}
        - name: settings
          configMap: {name: {{ $name }}}
        {{- if .Values.tractor.config }}
        - name: tractor
          secret: {secretName: {{ $name }}-tractor}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if not .Values.persistence.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "harrow.claim" . }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.persistence.accessMode }}]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.persistence.size }}}
{{- end }}
