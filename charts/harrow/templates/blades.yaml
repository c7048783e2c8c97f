# It has no rights. It owns the blades' Deployments, so that they drain and go on uninstall.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "harrow.name" . }}-blade
  labels: {{- include "harrow.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
# A node drain waits for the blades that are rendering.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "harrow.name" . }}-busy-blades
  labels: {{- include "harrow.labels" . | nindent 4 }}
spec:
  maxUnavailable: 0
  selector:
    matchLabels: {harrow.farm/busy: "true"}
{{- with .Values.owners }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "harrow.name" $ }}-owners
  labels: {{- include "harrow.labels" $ | nindent 4 }}
data:
  owners.json: {{ toJson . | quote }}
{{- end }}
