{{- $ours := dict "kubernetes" (include "harrow.kubernetesSettings" . | fromYaml) }}
{{- if .Values.tls.existingSecret }}
{{- $_ := set $ours "server" (dict "tlsCertificate" "/etc/harrow/tls/tls.crt" "tlsKey" "/etc/harrow/tls/tls.key") }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "harrow.name" . }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- mergeOverwrite $ours (deepCopy .Values.settings) | toYaml | nindent 4 }}
{{- if .Values.tractor.config }}
---
# A Secret, since a site's files can hold passwords.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "harrow.name" . }}-tractor
  labels: {{- include "harrow.labels" . | nindent 4 }}
data:
  tractor.config: {{ b64enc .Values.tractor.config | quote }}
  {{- range $name, $text := .Values.tractor.files }}
  {{ quote $name }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
