{{- $name := include "harrow.name" . }}
{{- $clusterName := printf "%s:%s" .Release.Namespace $name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
rules:
  - apiGroups: [harrow.farm]
    resources: [jobs, pools, branches, tiers, limits]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [harrow.farm]
    resources: [jobs/status, pools/status, branches/status, tiers/status, limits/status]
    verbs: [patch]
  - apiGroups: [harrow.farm]
    resources: [jobs]
    verbs: [wrangle] # it writes everyone's jobs
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [{{ $name }}-blade]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [jobs.harrow.farm, pools.harrow.farm, branches.harrow.farm, tiers.harrow.farm, limits.harrow.farm]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $clusterName }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
