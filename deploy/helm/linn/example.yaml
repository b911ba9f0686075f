# helm install linn deploy/helm/linn --values deploy/helm/linn/example.yaml
#
# The Secret `linn` has the keys secret, catalog-password, s3-secret and admin-password-hash.
secretName: linn
tls:
  secretName: linn-tls
  name: linn
config: |
  [catalogs.lake]
  type = "postgres"
  uri = "postgres://linn@catalog/linn"
  password = { file = "secrets/catalog-password" }
  warehouse = "s3://warehouse/lake"

  [storage.s3]
  endpoint = "http://s3:8333"
  region = "us-east-1"
  access-key-id = "linn"
  secret-access-key = { file = "secrets/s3-secret" }

  [users.admin]
  password-hash = { file = "secrets/admin-password-hash" }
  admin = true
