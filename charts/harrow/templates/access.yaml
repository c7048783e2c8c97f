{{- $name := printf "%s.%s.harrow.farm" (include "harrow.name" .) .Release.Namespace }}
{{- if .Values.access.clusterRoles }}
{{- range $role := list "user" "wrangler" "admin" }}
---
# Grant it with a RoleBinding in the farm's namespace. It holds for kubectl and for Harrow's own API.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: harrow-{{ $role }}
  labels: {{- include "harrow.labels" $ | nindent 4 }}
rules:
  - apiGroups: [harrow.farm]
    resources: [jobs, pools, branches, tiers, limits]
    verbs: [get, list, watch]
  - apiGroups: [harrow.farm]
    resources: [jobs]
    verbs: [create, update, patch, delete{{ if ne $role "user" }}, wrangle{{ end }}]
  {{- if eq $role "admin" }}
  - apiGroups: [harrow.farm]
    resources: [pools, branches, tiers, limits]
    verbs: [create, update, patch, delete, administer]
  {{- end }}
{{- end }}
{{- end }}
{{- if .Values.access.ownerPolicy }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [harrow.farm], apiVersions: ["*"], resources: [jobs], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: not-kubernetes-cleaning-up
      expression: >-
        !(request.userInfo.username in ['system:kube-controller-manager',
        'system:serviceaccount:kube-system:namespace-controller',
        'system:serviceaccount:kube-system:generic-garbage-collector'])
  validations:
    - expression: >-
        [object, oldObject].all(job, job == null || (has(job.spec.owner) && job.spec.owner == request.userInfo.username))
        || authorizer.group('harrow.farm').resource('jobs').namespace(request.namespace).check('wrangle').allowed()
      messageExpression: >-
        'spec.owner must be ' + request.userInfo.username + ': only a wrangler may act on the jobs of others'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "harrow.name" . }}
  labels: {{- include "harrow.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "harrow.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: harrow, app.kubernetes.io/component: blade}
        {{- range .Values.tractor.trustedNetworks }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
        {{- range .Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
