# What Redis gives a script, for the selene linter.
base: lua51
globals:
  KEYS: { any: true }
  ARGV: { any: true }
  redis: { any: true }
  cmsgpack: { any: true }
