{{- $name := include "harrow.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate} # the store has one writer; blades keep rendering meanwhile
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
          {{- with .Values.adminToken.existingSecret }}
          env:
            - name: HARROW_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.adminToken.key }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe: # a large store takes a while to load
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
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
