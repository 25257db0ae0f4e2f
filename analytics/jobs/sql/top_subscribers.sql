-- top_subscribers_1h and top_subscribers_1d: the thousand with the most bytes.
-- every: {period}
-- input: subscribers_{period} as subscribers
-- batch: yes
SELECT window_start, subscriber, nas, cell, bytes_up, bytes_down
FROM (
    SELECT *, row_number() OVER (PARTITION BY window_start ORDER BY bytes DESC, subscriber) AS position
    FROM (
        SELECT window_start, subscriber, nas, cell, bytes_up, bytes_down, saturating_add(bytes_up, bytes_down) AS bytes
        FROM subscribers))
WHERE position <= 1000
