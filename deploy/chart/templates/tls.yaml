{{- /* Empty, and filled by the coordinator: so it needs no right to create, and the chart renders the same each time. */ -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "volgrow.metadata" (list $ "volgrow-ca" "coordinator") | nindent 2 }}
{{- if not .Values.tls.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "volgrow.metadata" (list $ "volgrow-tls" "coordinator") | nindent 2 }}
type: Opaque
{{- end }}
