apiVersion: v2
name: gpuledger
description: Which job requested, held and used each GPU
type: application
version: 0.1.0
appVersion: 0.1.0
