{{- define "harrow.serviceSpec" -}}
type: {{ .type }}
# After an outage of the API server every pod is NotReady for a while, although it works.
publishNotReadyAddresses: true
{{- if ne .type "ClusterIP" }}
# Keeps the client's address, by which spoolers are admitted. Otherwise everyone would seem to be on a node.
externalTrafficPolicy: Local
{{- end }}
{{- with .loadBalancerSourceRanges }}
loadBalancerSourceRanges: {{ toJson . }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "harrow.name" . }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  {{- include "harrow.serviceSpec" .Values.service | nindent 2 }}
  selector: {{- include "harrow.selector" . | nindent 4 }}
    harrow.farm/leader: "true"
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
{{- if .Values.tractor.service.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: tractor-engine
  labels: {{- include "harrow.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.tractor.service.annotations }}
spec:
  {{- include "harrow.serviceSpec" .Values.tractor.service | nindent 2 }}
  selector: {{- include "harrow.selector" . | nindent 4 }}
    harrow.farm/leader: "true"
  ports:
    - {name: tractor, port: 80, targetPort: http}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.host: name the host when ingress.enabled is set" .Values.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "harrow.name" . }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "harrow.name" . }}, port: {name: http}}
{{- end }}
