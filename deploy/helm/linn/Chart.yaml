apiVersion: v2
name: linn
description: A distributed SQL engine for Iceberg tables
type: application
version: 0.1.0
appVersion: 0.1.0
