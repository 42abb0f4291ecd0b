{{- include "holdfast.checks" . }}
{{- $name := include "holdfast.name" . }}
{{- $secret := include "holdfast.secretName" . }}
{{- $buffer := include "holdfast.buffer.kind" . }}
{{- $claimed := and .Values.persistence.enabled (not .Values.persistence.redis.existingSecret) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "holdfast.labels" (list . "broker") | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ $name }}-pods
  # No pod is ready without a majority, so none may wait for another to be ready.
  # An update still replaces one pod at a time.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels: {{- include "holdfast.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "holdfast.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/settings: {{ list (include "holdfast.settings" .) .Values.auth.acl | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "holdfast.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.shutdown.gracePeriodSeconds }}
      affinity:
        {{- with .Values.nodeAffinity }}
        nodeAffinity: {{- toYaml . | nindent 10 }}
        {{- end }}
        podAntiAffinity:
          {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "holdfast.selector" . | fromYaml)) }}
          {{- if eq .Values.spreadOverHosts "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: {{- list $term | toYaml | nindent 12 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution: {{- list (dict "weight" 100 "podAffinityTerm" $term) | toYaml | nindent 12 }}
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "holdfast.selector" . | nindent 14 }}
      containers:
        - name: holdfast
          {{- include "holdfast.container" . | nindent 10 }}
          args: [serve, --config, /etc/holdfast/settings/holdfast.yaml]
          env:
            - name: HOLDFAST_DATA_DIR
              value: /var/lib/holdfast/data
            - name: HOLDFAST_ADMIN__ADDRESS
              value: ":18830"
            - name: HOLDFAST_ADMIN__TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: admin-token}
            - name: HOLDFAST_ADMIN__READ_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: read-token, optional: true}
            # For the hook, and for kubectl exec.
            - name: HOLDFAST_ADMIN_TOKEN
              value: $(HOLDFAST_ADMIN__TOKEN)
            - name: HOLDFAST_PERSISTENCE__ENABLED
              value: {{ quote .Values.persistence.enabled }}
            {{- with .Values.persistence.redis.existingSecret }}
            - name: HOLDFAST_PERSISTENCE__REDIS_URI
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: uri}
            {{- end }}
            {{- if $buffer }}
            - name: HOLDFAST_DISK_BUFFER__DIR
              value: /var/cache/holdfast/buffer
            # Three quarters of the volume: its file system needs some, and a full emptyDir evicts the pod.
            - name: HOLDFAST_DISK_BUFFER__MAX_SIZE
              value: {{ div (include "holdfast.buffer.bytes" . | mul 3) 4 | quote }}
            {{- else }}
            - name: HOLDFAST_DISK_BUFFER__MAX_SIZE
              value: "off"
            {{- end }}
            {{- if .Values.cluster.enabled }}
            {{- $domain := include "holdfast.domain" . }}
            - name: HOLDFAST_CLUSTER__NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: HOLDFAST_CLUSTER__ADDRESS
              value: $(HOLDFAST_CLUSTER__NODE_NAME).{{ $domain }}:7883
            - name: HOLDFAST_CLUSTER__LISTEN
              value: ":7883"
            # Later pods join through the first three, so adding them restarts nothing.
            - name: HOLDFAST_CLUSTER__PEERS
              value: {{ range $i := until (min 3 .Values.replicas | int) }}{{ if $i }},{{ end }}{{ $name }}-{{ $i }}.{{ $domain }}:7883{{ end }}
            - name: HOLDFAST_CLUSTER__SECRET
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: cluster-secret}
            - name: HOLDFAST_CLUSTER__PREVIOUS_SECRET
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: cluster-previous-secret, optional: true}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $name, $port := include "holdfast.ports" . | fromYaml }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
            - {name: admin, containerPort: 18830}
            {{- if .Values.cluster.enabled }}
            - {name: cluster, containerPort: 7883}
            {{- end }}
          # This answers throughout recovery, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          # A pod is ready before it has caught up, so the next one to stop waits for that here.
          lifecycle:
            preStop:
              exec:
                command: [holdfast, hook, pre-stop, --patience={{ int .Values.shutdown.patienceSeconds }}s]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/holdfast}
            - {name: settings, mountPath: /etc/holdfast/settings, readOnly: true}
            {{- if .Values.auth.existingSecret }}
            - {name: auth, mountPath: /etc/holdfast/auth, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/holdfast/tls, readOnly: true}
            {{- end }}
            {{- if $buffer }}
            - {name: buffer, mountPath: /var/cache/holdfast}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        {{- if not $claimed }}
        - name: data
          emptyDir: {}
        {{- end }}
        {{- range $volume, $secret := dict "auth" .Values.auth.existingSecret "tls" .Values.tls.existingSecret }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288} # 0440
        {{- end }}
        {{- end }}
        {{- if eq $buffer "emptyDir" }}
        - name: buffer
          emptyDir:
            sizeLimit: {{ toJson .Values.diskBackedMessageBuffer.maxSize }}
        {{- else if eq $buffer "ephemeral" }}
        - name: buffer
          ephemeral:
            volumeClaimTemplate:
              spec: {{- include "holdfast.buffer.claim" . | nindent 16 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if or $claimed (eq $buffer "persistent") }}
  volumeClaimTemplates:
    {{- if $claimed }}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ toJson .Values.persistence.size }}
    {{- end }}
    {{- if eq $buffer "persistent" }}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: buffer
      spec: {{- include "holdfast.buffer.claim" . | nindent 8 }}
    {{- end }}
  {{- end }}
