apiVersion: v2
name: volgrow
description: Grows every layer under a local volume when its disk is enlarged, and makes the PV and the claim follow
type: application
version: 0.1.0
appVersion: 0.1.0
# Agents prove their node with tokens that name it.
kubeVersion: ">=1.30.0-0"
keywords: [storage, resize, local-volumes]
