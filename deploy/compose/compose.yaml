# A coordinator and three executors, with a PostgreSQL catalog and tables in S3. Run ./prepare first.
name: linn

x-linn: &linn
  image: ${LINN_IMAGE:-linn}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  # Each process takes 70% of this for queries.
  mem_limit: ${LINN_CONTAINER_MEMORY:-2g}
  stop_grace_period: 30s

services:
  coordinator:
    <<: *linn
    command: [serve, --config=/etc/linn/linn.toml]
    environment:
      LINN_SECRET: ${CLUSTER_SECRET:?run ./prepare}
      ADMIN_PASSWORD_HASH: ${ADMIN_PASSWORD_HASH:?run ./prepare}
      CATALOG_PASSWORD: ${CATALOG_PASSWORD:?run ./prepare}
      S3_SECRET: ${S3_SECRET:?run ./prepare}
    volumes:
      - ./linn.toml:/etc/linn/linn.toml:ro
      - /var/lib/linn
      - /var/cache/linn
    # There is no TLS here, so only this machine gets in.
    ports: ["127.0.0.1:32010:32010", "127.0.0.1:32011:32011"]
    depends_on:
      catalog: { condition: service_healthy }
      s3: { condition: service_healthy }

  executor:
    <<: *linn
    command: [executor, "--coordinator=grpc://coordinator:32010", --http=0.0.0.0:32013]
    environment:
      LINN_SECRET: ${CLUSTER_SECRET:?run ./prepare}
    volumes: [/var/cache/linn]
    deploy: { replicas: 3 }
    depends_on: [coordinator]

  catalog:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: linn
      POSTGRES_PASSWORD: ${CATALOG_PASSWORD:?run ./prepare}
    volumes: ["catalog:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=linn]
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # The master, the volume server and the filer check no keys, so they stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.volumeSizeLimitMB=1024
      - -master.telemetry=false
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: linn
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run ./prepare}
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 30

volumes:
  catalog:
  s3:
