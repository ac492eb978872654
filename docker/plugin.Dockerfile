# The module as Istio and Envoy Gateway load it: one layer that holds /plugin.wasm. /libslidegate.so is
# beside it, for an image of your own or a volume.
FROM scratch
COPY . /
