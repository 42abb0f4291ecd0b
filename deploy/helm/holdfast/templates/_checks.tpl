{{/* Refuses values that the schema cannot, or could not explain. */}}
{{- define "holdfast.checks" -}}
{{- $v := .Values }}
{{- $replicas := int $v.replicas }}
{{- $keys := include "holdfast.keys" (list "" $v.settings) | splitList " " }}

{{- if not (and $v.image.repository $v.image.tag) }}
  {{- fail "set image.repository and image.tag. No image is published: build one with \"docker build -t REPOSITORY:TAG .\" in Holdfast's source, and push it" }}
{{- end }}

{{- if and (gt $replicas 1) (not $v.cluster.enabled) }}
  {{- fail "cluster.enabled is false, so the pods would be unrelated brokers; set replicas to 1" }}
{{- end }}
{{- if eq $replicas 2 }}
  {{- fail "replicas is 2, and a cluster of two stops when either does; use 1 or 3" }}
{{- end }}

{{- if $v.persistence.redis.existingSecret }}
  {{- if $v.cluster.enabled }}
    {{- fail "a cluster cannot store in Redis; set cluster.enabled to false, and replicas to 1" }}
  {{- else if not $v.persistence.enabled }}
    {{- fail "persistence.redis.existingSecret is set, but persistence.enabled is false" }}
  {{- end }}
{{- end }}

{{- $plain := or $v.listeners.mqtt $v.listeners.ws }}
{{- $secure := or $v.listeners.mqtts $v.listeners.wss }}
{{- if not (or $plain $secure) }}
  {{- fail "all the listeners are off" }}
{{- else if and $secure (not $v.tls.existingSecret) }}
  {{- fail "listeners.mqtts and listeners.wss need tls.existingSecret" }}
{{- else if and (not $secure) (or $v.tls.existingSecret $v.tls.requireClientCert) }}
  {{- fail "tls is set, and no listener uses it; turn on listeners.mqtts or listeners.wss" }}
{{- end }}

{{- $logins := or $v.auth.allowAnonymous $v.auth.existingSecret (and $v.tls.requireClientCert (not $plain)) }}
{{- range $keys }}
  {{- $logins = or $logins (regexMatch "^auth\\.(jwt\\.|http\\.|password_file)" .) }}
{{- end }}
{{- range $v.extraEnv }}
  {{- $logins = or $logins (hasPrefix "HOLDFAST_AUTH__" .name) }}
{{- end }}
{{- if not $logins }}
  {{- fail "no client could log in; set auth.existingSecret, settings.auth.jwt or settings.auth.http, or admit anyone with auth.allowAnonymous=true" }}
{{- end }}

{{- range $pattern, $instead := dict
  "data_dir" "persistence"
  "listeners" "listeners and tls"
  "admin\\..*" "existingSecret"
  "auth\\.allow_anonymous" "auth.allowAnonymous"
  "persistence\\.(enabled|redis_uri)" "persistence"
  "disk_buffer\\..*" "diskBackedMessageBuffer"
  "cluster\\.(address|listen|peers|node_name|secret|previous_secret)" "replicas, cluster and existingSecret" }}
  {{- range $keys }}
    {{- if regexMatch (printf "^%s$" $pattern) . }}
      {{- fail (printf "settings.%s is set by the chart; see its values for %s" . $instead) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- with $v.diskBackedMessageBuffer }}
  {{- if not (hasKey . "maxSize") }}
    {{- fail "diskBackedMessageBuffer needs a maxSize" }}
  {{- else if and (kindIs "map" .ephemeralVolumeClaimSpec) (kindIs "map" .persistentVolumeClaimSpec) }}
    {{- fail "diskBackedMessageBuffer has both ephemeralVolumeClaimSpec and persistentVolumeClaimSpec; keep one" }}
  {{- else if lt (include "holdfast.buffer.bytes" $ | int64) 64000000 }}
    {{- fail "diskBackedMessageBuffer.maxSize must be at least 64M, or the file system itself takes too much of it" }}
  {{- end }}
{{- end }}

{{/* These see the installed release, so they do nothing under helm template. */}}
{{- with lookup "v1" "ConfigMap" .Release.Namespace (include "holdfast.name" .) }}
  {{- if and (eq .data.clustered "true") (not $v.cluster.enabled) }}
    {{- fail "a cluster's data cannot be opened by a plain broker; keep cluster.enabled, or restore a backup into a new release" }}
  {{- else if and (eq .data.clustered "false") (gt $replicas 1) }}
    {{- fail "a plain broker first becomes a cluster of one; upgrade with cluster.enabled=true and replicas=1, and then add pods" }}
  {{- end }}
{{- end }}
{{- end }}
