{{- $role := dict "root" $ "role" "coordinator" }}
{{- if not (contains "[catalogs.lake" .Values.config) }}
{{- fail "config needs a [catalogs.lake] table, since pods share no folder for the embedded catalog" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  linn.toml: {{ quote .Values.config }}
---
# For clients. A session lives on one coordinator, so a client has to come back to the same one.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: ClientIP
  selector: {{- include "linn.selector" $role | nindent 4 }}
  ports:
    - { name: grpc, port: 32010, targetPort: grpc }
    - { name: http, port: 32011, targetPort: http }
---
# For executors, which join every coordinator by its own name.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-coordinator
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "linn.selector" $role | nindent 4 }}
  ports:
    - { name: grpc, port: 32010, targetPort: grpc }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-coordinator
spec:
  serviceName: {{ .Release.Name }}-coordinator
  replicas: {{ .Values.coordinator.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "linn.selector" $role | nindent 6 }}
  template:
    {{- $pod := dict "args" (list "serve" "--config=/etc/linn/linn.toml") "graceSeconds" 30 }}
    {{- $_ := set $pod "ports" (dict "grpc" 32010 "http" 32011) }}
    {{- $_ := set $pod "annotations" (dict "checksum/config" (sha256sum .Values.config)) }}
    {{- include "linn.pod" (merge $pod $role) | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "linn.selector" $role | nindent 6 }}
