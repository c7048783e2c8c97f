apiVersion: v2
name: harrow
description: A render farm manager for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
