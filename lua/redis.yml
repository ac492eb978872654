# What Redis gives a script, for the selene linter.
base: lua51
globals:
  KEYS: { any: true }
  ARGV: { any: true }
  redis: { any: true }
  cmsgpack: { any: true }
  struct: { any: true }
  # From constants.lua.
  MAX_TIME: { property: read-only }
  MAX_LAG: { property: read-only }
  WRAP: { property: read-only }
  NAN: { property: read-only }
  WINDOW_SLICES: { property: read-only }
  MAX_MEMBERS: { property: read-only }
  ROUND: { property: read-only }
  MAX_COUNT: { property: read-only }
  OPENED: { property: read-only }
  CLOSES: { property: read-only }
  USED: { property: read-only }
  UNIT: { property: read-only }
  GRANTED: { property: read-only }
  PEAK: { property: read-only }
  MAX_WINDOWS: { property: read-only }
  MAX_PEAK: { property: read-only }
  WEIGHT: { property: read-only }
  COST: { property: read-only }
  SLICE: { property: read-only }
  FROM: { property: read-only }
  UNTIL: { property: read-only }
  ROUNDING: { property: read-only }
  NEWEST: { property: read-only }
  LEAVING: { property: read-only }
  SHARE_SLICES: { property: read-only }
  MAX_TENANTS: { property: read-only }
