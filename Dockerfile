FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/yizhan-cli --root /built

FROM debian:bookworm-slim
RUN useradd --system --uid 9876 yizhan && install --directory --owner yizhan --mode 700 /data
COPY --from=build /built/bin/yizhan /usr/local/bin/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER yizhan
VOLUME /data
# It refuses this address until /data has an access key.
ENV YIZHAN_DATA_DIR=/data YIZHAN_LISTEN=0.0.0.0:9876
EXPOSE 9876
ENTRYPOINT ["yizhan"]
CMD ["serve"]
