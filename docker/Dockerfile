# Both images stand on Debian: the official image, or one from make-base-image where none can be pulled.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS zookeeper
RUN test -e /usr/share/java/zookeeper.jar || { \
      apt-get update && apt-get install -y --no-install-recommends zookeeper && rm -rf /var/lib/apt/lists/*; }
USER zookeeper
EXPOSE 2181
HEALTHCHECK --interval=2s --start-period=2m \
  CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/2181 && printf srvr >&3 && grep -q '^Mode:' <&3"]
ENTRYPOINT ["java", "-Xmx256m", "-Dzookeeper.admin.enableServer=false", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", \
  "-cp", "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar", \
  "org.apache.zookeeper.server.ZooKeeperServerMain", "2181", "/var/lib/zookeeper", "2000"]

# Build the static binary first, from the repository's root:
#   CGO_ENABLED=0 GOOS=linux go build -o docker/kiruna ./cmd/kiruna
FROM ${BASE_IMAGE} AS sandbox
COPY kiruna /usr/local/bin/
USER 65534:65534
EXPOSE 8081
# A leader answers 200 and a follower 503; with no leader the answer is 502.
HEALTHCHECK --interval=2s --start-period=1m \
  CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8081 && printf 'GET /leaderhealth HTTP/1.0\\r\\n\\r\\n' >&3 && grep -Eq '^HTTP/1.. (200|503)' <&3"]
ENTRYPOINT ["kiruna", "sandbox"]
CMD ["--listen=0.0.0.0:8081", "--advertise=127.0.0.1:8081"]
