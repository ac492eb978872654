# Stock Envoy with the module and the compose stack's bootstrap.
ARG RUST_IMAGE
ARG ENVOY_IMAGE

FROM ${RUST_IMAGE} AS module
RUN test -d "$(rustc --print target-libdir --target wasm32-unknown-unknown)" \
    || rustup target add wasm32-unknown-unknown
WORKDIR /slidegate
COPY . .
RUN cargo rustc --locked --lib --crate-type cdylib --target wasm32-unknown-unknown --profile module

FROM ${ENVOY_IMAGE}
COPY --from=module /slidegate/target/wasm32-unknown-unknown/module/slidegate.wasm /etc/envoy/
COPY envoy/bootstrap.yaml /etc/envoy/envoy.yaml
CMD ["envoy", "--config-path", "/etc/envoy/envoy.yaml"]
