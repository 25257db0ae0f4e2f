-- usage_5m, usage_1h and usage_1d. The runner sets `loss`.
-- every: {period}
-- input: {summary_table}
-- batch: yes
-- index: dimension, value
SELECT window_start, dimension, value, users, domains, requests, bytes_up, bytes_down, false AS loss
FROM {summary}
