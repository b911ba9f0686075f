{{/* Each of these takes (dict "root" $ "role" "coordinator" or "executor"). */}}

{{- define "linn.selector" -}}
app.kubernetes.io/name: linn
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{/* A pod template. It also takes "args", "ports" (name: number), "graceSeconds" and "annotations". */}}
{{- define "linn.pod" -}}
{{- $values := .root.Values }}
{{- $own := get $values .role }}
{{- $secret := required "secretName must name a Secret with the key `secret`" $values.secretName }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $values.tls.secretName) -}}
metadata:
  labels: {{- include "linn.selector" . | nindent 4 }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ .ports.http | quote }}
    prometheus.io/scheme: {{ lower $scheme }}
    {{- with .annotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # They would set LINN_* variables.
  enableServiceLinks: false
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ .graceSeconds }}
  {{- with $values.serviceAccountName }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "linn.selector" . | nindent 10 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: {{ .role }}
      image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args:
        {{- toYaml .args | nindent 8 }}
        - --listen=0.0.0.0:{{ .ports.grpc }}
        - --http=0.0.0.0:{{ .ports.http }}
        - --log-format={{ $values.logFormat }}
        - --spill-limit={{ $own.spillGiB }}GiB
        - --cache-limit={{ $own.cacheGiB }}GiB
        {{- if $values.tls.secretName }}
        - --tls-cert=/etc/linn/tls/tls.crt
        - --tls-key=/etc/linn/tls/tls.key
        {{- with $values.tls.name }}
        - --tls-ca=/etc/linn/tls/ca.crt
        - --tls-name={{ . }}
        {{- end }}
        {{- end }}
      env:
        - name: LINN_SECRET
          valueFrom: { secretKeyRef: { name: {{ quote $secret }}, key: secret } }
        - name: LINN_THREADS
          valueFrom: { resourceFieldRef: { resource: requests.cpu } }
        - name: POD_IP
          valueFrom: { fieldRef: { fieldPath: status.podIP } }
      ports:
        {{- range $name, $port := .ports }}
        - { name: {{ $name }}, containerPort: {{ $port }} }
        {{- end }}
      startupProbe:
        httpGet: { path: /health, port: http, scheme: {{ $scheme }} }
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: { path: /health, port: http, scheme: {{ $scheme }} }
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: { path: /ready, port: http, scheme: {{ $scheme }} }
        periodSeconds: 5
        timeoutSeconds: 5
      resources: {{ toJson $own.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: work, mountPath: /var/lib/linn }
        - { name: cache, mountPath: /var/cache/linn }
        - { name: tmp, mountPath: /tmp }
        {{- if eq .role "coordinator" }}
        - { name: config, mountPath: /etc/linn/linn.toml, subPath: linn.toml, readOnly: true }
        - { name: secrets, mountPath: /etc/linn/secrets, readOnly: true }
        {{- end }}
        {{- if $values.tls.secretName }}
        - { name: tls, mountPath: /etc/linn/tls, readOnly: true }
        {{- end }}
  volumes:
    - { name: work, emptyDir: {} }
    - { name: cache, emptyDir: {} }
    - { name: tmp, emptyDir: {} }
    {{- if eq .role "coordinator" }}
    - { name: config, configMap: { name: {{ quote .root.Release.Name }} } }
    - { name: secrets, secret: { secretName: {{ quote $secret }}, defaultMode: 288 } }
    {{- end }}
    {{- with $values.tls.secretName }}
    - { name: tls, secret: { secretName: {{ quote . }}, defaultMode: 288 } }
    {{- end }}
{{- end }}
