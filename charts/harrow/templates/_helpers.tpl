{{- define "harrow.name" -}}
{{ contains "harrow" .Release.Name | ternary .Release.Name (printf "%s-harrow" .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "harrow.selector" -}}
app.kubernetes.io/name: harrow
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{- define "harrow.labels" -}}
{{ include "harrow.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "harrow.image" -}}
{{ with .Values.image.registry }}{{ . }}/{{ end }}{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "harrow.claim" -}}
{{ .Values.persistence.existingClaim | default (printf "%s-data" (include "harrow.name" .)) }}
{{- end }}

{{/* What the operator needs to know of this release, and what no Pool may name. */}}
{{- define "harrow.kubernetesSettings" -}}
{{- $name := include "harrow.name" . -}}
{{- $secrets := list (printf "%s-tractor" $name) .Values.adminToken.existingSecret .Values.database.existingSecret .Values.tls.existingSecret -}}
{{- range .Values.extraVolumes }}{{ $secrets = append $secrets (dig "secret" "secretName" "" .) }}{{ end -}}
url: http{{ if .Values.tls.existingSecret }}s{{ end }}://{{ $name }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
image: {{ include "harrow.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
caSecret: {{ quote .Values.tls.existingSecret }}
{{- with .Values.owners }}
ownersConfigMap: {{ $name }}-owners
ownersDigest: {{ toJson . | sha256sum | trunc 16 | quote }}
{{- end }}
bladeAccount: {{ $name }}-blade
serverAccount: {{ $name }}
serverSecrets: {{ compact $secrets | toJson }}
serverClaims: [{{ include "harrow.claim" . | quote }}]
{{- end }}
