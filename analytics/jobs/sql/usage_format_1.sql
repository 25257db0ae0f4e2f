-- The usage jobs of store format 1. They never run: their fingerprint shows whether a stored table is theirs.
-- every: {period}
-- input: members_{period} as members
-- index: dimension, value
--
-- Distinct counts are written as two groupings, which can use the disk when memory is short.
WITH
-- Terminal, cell and region go with the subscriber, so these rows are few.
places AS (
    SELECT subscriber, terminal, cell, region, sum(requests) AS requests, sum(bytes_up) AS up, sum(bytes_down) AS down
    FROM members
    GROUP BY subscriber, terminal, cell, region
),
users AS (
    SELECT
        CASE 0 WHEN grouping(terminal) THEN 'terminal' WHEN grouping(cell) THEN 'cell' WHEN grouping(region) THEN 'region'
            ELSE 'all' END AS dimension,
        coalesce(terminal, cell, region) AS value,
        subscriber, sum(requests) AS requests, sum(up) AS up, sum(down) AS down
    FROM places
    GROUP BY GROUPING SETS ((subscriber), (subscriber, terminal), (subscriber, cell), (subscriber, region))
    UNION ALL
    SELECT 'domain', domain, subscriber, sum(requests), sum(bytes_up), sum(bytes_down)
    FROM members WHERE domain IS NOT NULL GROUP BY domain, subscriber
    UNION ALL
    SELECT 'service', service, subscriber, sum(requests), sum(bytes_up), sum(bytes_down)
    FROM members WHERE service IS NOT NULL GROUP BY service, subscriber
),
domains AS (
    SELECT 'all' AS dimension, NULL AS value FROM members WHERE domain IS NOT NULL GROUP BY domain
    UNION ALL
    SELECT 'terminal', terminal FROM members WHERE domain IS NOT NULL GROUP BY terminal, domain
    UNION ALL
    SELECT 'cell', cell FROM members WHERE domain IS NOT NULL GROUP BY cell, domain
    UNION ALL
    SELECT 'region', region FROM members WHERE domain IS NOT NULL GROUP BY region, domain
    UNION ALL
    SELECT 'service', service FROM members WHERE domain IS NOT NULL GROUP BY service, domain
),
counts AS (
    SELECT dimension, value, count(subscriber) AS users, 0 AS domains, sum(requests) AS requests, sum(up) AS up, sum(down) AS down
    FROM users GROUP BY dimension, value
    UNION ALL
    SELECT dimension, value, 0 AS users, count(*) AS domains, 0 AS requests, 0 AS up, 0 AS down
    FROM domains GROUP BY dimension, value
)
SELECT
    dimension,
    coalesce(value, '') AS value,
    sum(users) AS users,
    CASE dimension WHEN 'domain' THEN 1 ELSE sum(domains) END AS domains,
    sum(requests) AS requests,
    sum(up) AS bytes_up,
    sum(down) AS bytes_down,
    loss
FROM (SELECT bool_or(loss) AS loss FROM members) CROSS JOIN counts
WHERE dimension = 'all' OR value IS NOT NULL
GROUP BY dimension, value, loss
