{{- $role := dict "root" $ "role" "executor" }}
{{- $drain := int .Values.executor.drainSeconds }}
{{- $args := list "executor" "--advertise=$(POD_IP):32012" (printf "--drain-timeout=%ds" $drain) }}
{{- $scheme := ternary "grpc" "grpc+tls" (empty .Values.tls.secretName) }}
{{- $name := printf "%s-coordinator" .Release.Name }}
{{- range until (int .Values.coordinator.replicas) }}
{{- $args = append $args (printf "--coordinator=%s://%s-%d.%s:32010" $scheme $name . $name) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-executor
spec:
  replicas: {{ .Values.executor.replicas }}
  selector:
    matchLabels: {{- include "linn.selector" $role | nindent 6 }}
  template:
    {{- $pod := dict "args" $args "graceSeconds" (add $drain 5) "ports" (dict "grpc" 32012 "http" 32013) }}
    {{- include "linn.pod" (merge $pod $role) | nindent 4 }}
