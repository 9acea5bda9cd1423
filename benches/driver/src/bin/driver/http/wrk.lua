-- Ends wrk's output with: requests, microseconds, failures, 99th percentile in microseconds.
function done(summary, latency)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("%d %d %d %d", summary.requests, summary.duration, failures, latency:percentile(99)))
end
