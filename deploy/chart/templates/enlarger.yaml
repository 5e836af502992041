{{- if (.Values.enlarger).enabled }}
{{- $component := "enlarger" }}
{{- $name := "volgrow-enlarger" }}
{{- $own := .Values.enlarger }}
{{- $provider := required "enlarger.provider must be exec, aws, gce, proxmox, cinder or vsphere" $own.provider }}
{{- $script := and (eq $provider "exec") $own.exec.script }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "volgrow.metadata" (list $ $name $component) | nindent 2 }}
  {{- with $own.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "volgrow.labels" (list $ $component) | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims, nodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "volgrow.metadata" (list $ $name $component) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [volgrow.io], resources: [expansions], verbs: [list, watch]}
  - {apiGroups: [volgrow.io], resources: [expansions/status], verbs: [patch]}
  # It reads the Leases of watched paths, and writes only that of its election. No rule can restrict `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, patch]}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "volgrow.labels" (list $ $component) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- if $script }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "volgrow.metadata" (list $ "volgrow-enlarger-program" $component) | nindent 2 }}
data:
  enlarge: {{ toJson $script }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "volgrow.metadata" (list $ $name $component) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- include "volgrow.selectorLabels" $component | nindent 6 }}
  template:
    {{- include "volgrow.pod" (list $ $component) | nindent 4 }}
      containers:
        - {{ include "volgrow.container" (list $ $component) | indent 10 | trim }}
            - {name: VOLGROW_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- if eq $provider "aws" }}
            - {name: AWS_REGION, value: {{ required "the aws provider needs enlarger.aws.region" $own.aws.region | quote }}}
            {{- if hasKey ($own.serviceAccountAnnotations | default dict) "eks.amazonaws.com/role-arn" }}
            # If EKS fails to hand the pod that role, the node's must not stand in for it.
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            {{- end }}
            {{- else if eq $provider "cinder" }}
            {{- $_ := required "the cinder provider needs enlarger.secret, with the key clouds.yaml" $own.secret }}
            - {name: OS_CLIENT_CONFIG_FILE, value: /etc/volgrow/secret/clouds.yaml}
            {{- with ($own.cinder).cloud }}
            - {name: OS_CLOUD, value: {{ quote . }}}
            {{- end }}
            {{- if ($own.cinder).privateCA }}
            - {name: OS_CACERT, value: /etc/volgrow/secret/ca.crt}
            {{- end }}
            {{- end }}
          args:
            - enlarger
            - --provider={{ $provider }}
            - --max-disk-size={{ required "the enlarger needs enlarger.maxDiskSize, such as 2Ti" $own.maxDiskSize }}
            {{- with $own.maxDailyGrowth }}
            - --max-daily-growth={{ . }}
            {{- end }}
            - --max-snapshots={{ $own.maxSnapshots }}
            - --provider-timeout={{ $own.providerTimeout }}
            {{- if $own.nodePaths }}
            - --node-paths
            {{- end }}
            {{- if $own.dryRun }}
            - --dry-run
            {{- end }}
            {{- if $script }}
            - --exec=/etc/volgrow/program/enlarge
            {{- else if eq $provider "exec" }}
            - {{ printf "--exec=%s" (required "the exec provider needs enlarger.exec.script or enlarger.exec.program" $own.exec.program) | quote }}
            {{- else if eq $provider "gce" }}
            - --gce-project={{ required "the gce provider needs enlarger.gce.project" $own.gce.project }}
            {{- else if eq $provider "proxmox" }}
            {{- $_ := required "the proxmox provider needs enlarger.secret, with the key token" $own.secret }}
            - {{ printf "--proxmox-url=%s" (required "the proxmox provider needs enlarger.proxmox.url" $own.proxmox.url) | quote }}
            - --proxmox-token-file=/etc/volgrow/secret/token
            {{- if $own.proxmox.privateCA }}
            - --proxmox-ca-file=/etc/volgrow/secret/ca.crt
            {{- end }}
            {{- else if eq $provider "vsphere" }}
            {{- $_ := required "the vsphere provider needs enlarger.secret, with the key password" $own.secret }}
            - {{ printf "--vsphere-url=%s" (required "the vsphere provider needs enlarger.vsphere.url" ($own.vsphere).url) | quote }}
            - {{ printf "--vsphere-user=%s" (required "the vsphere provider needs enlarger.vsphere.user" $own.vsphere.user) | quote }}
            - --vsphere-password-file=/etc/volgrow/secret/password
            {{- if ne (toString $own.vsphere.privateCA) "false" }}
            - --vsphere-ca-file=/etc/volgrow/secret/ca.crt
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $script }}
            - {name: program, mountPath: /etc/volgrow/program, readOnly: true}
            {{- end }}
            {{- if $own.secret }}
            - {name: secret, mountPath: /etc/volgrow/secret, readOnly: true}
            {{- end }}
      volumes:
        # In memory, so that it works on a node whose disk is full.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if $script }}
        - {name: program, configMap: {name: volgrow-enlarger-program, defaultMode: 0555}}
        {{- end }}
        {{- with $own.secret }}
        - {name: secret, secret: {secretName: {{ quote . }}, defaultMode: 0444}}
        {{- end }}
{{- end }}
