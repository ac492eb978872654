# The module as Istio and Envoy Gateway load it: one layer that holds /plugin.wasm.
FROM scratch
COPY slidegate.wasm /plugin.wasm
