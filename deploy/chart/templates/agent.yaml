apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "volgrow.metadata" (list $ "volgrow-agent" "agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "volgrow.selectorLabels" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable }}
  template:
    {{- include "volgrow.pod" (list $ "agent") | nindent 4 }}
      terminationGracePeriodSeconds: {{ .Values.agent.terminationGracePeriodSeconds | int }}
      {{- if or .Values.agent.hostPID .Values.agent.allowNodeFilesystem }}
      # A step that suspends a filesystem which the node needs must outlive this pod, and a PID namespace dies with it.
      hostPID: true
      {{- end }}
      containers:
        - {{ include "volgrow.container" (list $ "agent") | indent 10 | trim }}
            - {name: VOLGROW_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          args:
            - agent
            - --coordinator=https://volgrow-coordinator.{{ .Release.Namespace }}.svc:7460
            - --host-root=/host
            - {{ printf "--kubelet-dir=%s" .Values.kubeletDir | quote }}
            - --default-mode={{ .Values.defaultMode }}
            - --max-mode={{ .Values.maxMode }}
            - --interval={{ .Values.agent.interval }}
            - --rescan-interval={{ .Values.agent.rescanInterval }}
            - --max-parallel={{ .Values.agent.maxParallel }}
            - {{ printf "--lvm-reserve=%v" .Values.agent.lvmReserve | quote }}
            {{- if .Values.agent.watch }}
            - {{ printf "--watch=%s" (join "," .Values.agent.watch) | quote }}
            {{- if .Values.agent.autogrow }}
            - --autogrow
            {{- $_ := required "agent.autogrow needs agent.maxSize, such as 500Gi" .Values.agent.maxSize }}
            {{- end }}
            {{- if .Values.agent.enlarge }}
            - --enlarge
            {{- $_ := required "agent.enlarge needs agent.maxSize, such as 500Gi" .Values.agent.maxSize }}
            {{- end }}
            {{- range $key := list "maxSize" "autogrowMinFree" "autogrowIncrease" "maxPoolSize" }}
            {{- with index $.Values.agent $key }}
            - --{{ kebabcase $key }}={{ . }}
            {{- end }}
            {{- end }}
            {{- else if or .Values.agent.autogrow .Values.agent.enlarge .Values.agent.maxPoolSize }}
            {{- fail "agent.autogrow, agent.enlarge and agent.maxPoolSize are for the paths in agent.watch, which is empty" }}
            {{- end }}
            {{- if .Values.autogrow.pvcAutoresizerAnnotations }}
            - --pvc-autoresizer-annotations
            {{- end }}
            {{- if .Values.agent.growIdle }}
            - --grow-idle
            {{- end }}
            {{- if .Values.agent.allowNodeFilesystem }}
            - --allow-node-filesystem
            {{- end }}
            {{- if .Values.agent.ext4ResizeIsFixed }}
            - --ext4-resize-is-fixed
            {{- end }}
            {{- with .Values.agent.luksKeyFile }}
            - {{ printf "--luks-key-file=/host%s" . | quote }}
            {{- end }}
          # The default would be created in the node's /dev.
          terminationMessagePath: /tmp/termination-log
          volumeMounts:
            # As a slave, so that the node's unmounts reach it and it keeps no volume busy.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            # The filesystem tools open the device that the mount table names.
            - {name: dev, mountPath: /dev}
            # A runtime may give even a privileged container a read-only sysfs, and a rescan is a write to it.
            - {name: sys, mountPath: /sys}
            - {name: token, mountPath: /var/run/secrets/volgrow, readOnly: true}
            - {name: run, mountPath: /run/volgrow}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: run, emptyDir: {}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: volgrow.io, expirationSeconds: 3600, path: token}
