apiVersion: v1
kind: Namespace
metadata:
  name: volgrow
  labels:
    pod-security.kubernetes.io/enforce: privileged
